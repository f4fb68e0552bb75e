"""What every step of one training shares."""

from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[str, float], None]
"""Takes a step's name, and the share of it that is done."""


def unwatched(step: str, done: float) -> None:
    """Show no progress."""


@dataclass(frozen=True, slots=True)
class Run:
    seed: int = 0
    progress: Progress = unwatched
