"""The `tail` command."""

import sys
from contextlib import aclosing, nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.interrupts import run_unless_stopped
from willbuy.cli.setting_groups import CONNECTION
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings


@with_settings(CONNECTION, "topic_prefix")
def tail(
    settings: Settings,
    topic: Annotated[Literal["predictions", "scores", "rejects"], typer.Argument()],
    out: Annotated[Path | None, typer.Option(help="Write to this file, replacing it.")] = None,
    exit_at_end: Annotated[
        bool, typer.Option("--exit", help="Stop at the topic's current end.")
    ] = False,
    from_end: Annotated[bool, typer.Option("--from-end", help="Show only new messages.")] = False,
) -> None:
    """Print a topic's messages as JSON lines, each prediction once.

    Example: willbuy tail predictions --out predictions.jsonl --exit
    """
    if exit_at_end and from_end:
        raise WillbuyError("--exit with --from-end would show nothing. Leave one out.")

    from willbuy.stream.kafka.tail import tail as read

    name = settings.topic(topic)
    batches = read(
        settings,
        topic,
        follow=not exit_at_end,
        from_end=from_end,
        on_missing=lambda: print(f"Waiting for a worker to create {name}.", file=sys.stderr),
    )

    async def copy() -> None:
        async with aclosing(batches):
            await anext(batches)  # So that a failure to connect leaves the file as it was.
            with out.open("wb") if out else nullcontext(sys.stdout.buffer) as file:
                if not exit_at_end:
                    print(f"Following {name}. Ctrl-C stops.", file=sys.stderr)
                async for messages in batches:
                    file.write(b"\n".join([*messages, b""]))
                    file.flush()

    if not run_unless_stopped(copy()) and exit_at_end:
        raise WillbuyError(f"Interrupted before the end of {name}.")
