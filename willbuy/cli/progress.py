"""Show long steps on stderr: a bar on a terminal, and a line now and then in a log."""

import contextlib
import time
from collections.abc import Callable, Iterator

_LOG_EVERY = 15  # seconds


@contextlib.contextmanager
def shown_steps() -> Iterator[tuple[Callable[[str], None], Callable[[str, float], None]]]:
    """Give a function that prints a line, and one that takes a step and the share done."""
    from rich.console import Console
    from rich.progress import Progress

    console, logged = Console(stderr=True), time.monotonic()

    def say(line: str) -> None:
        console.out(line, highlight=False)

    def log(step: str, done: float) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _LOG_EVERY:
            logged = time.monotonic()
            say(f"{step}: {done:.0%}")

    if not console.is_terminal:
        yield say, log
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield say, lambda step, done: bar.update(task, description=step, completed=min(done, 0.999))
