"""The `replay` command."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.interrupts import run_unless_stopped
from willbuy.cli.progress import shown_steps
from willbuy.cli.setting_groups import CONNECTION, INPUT, TOPICS
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME, format_instant, parse_instant


@with_settings(INPUT, "timeout", CONNECTION, TOPICS, "partitions")
def replay(
    settings: Settings,
    data: Annotated[list[Path], typer.Argument(help="Log files, or a folder that holds them.")],
    speed: Annotated[str, typer.Option(help="How many times real time, or max.")] = "max",
    start_at: Annotated[
        str | None, typer.Option("--from", help="Only visits whose last click is at or after this.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(help="Only visits whose last click is before this.")
    ] = None,
) -> None:
    """Send logs to Kafka in time order. Run it again to resume after an interruption.

    Example: willbuy replay yoochoose/ --from 2014-09-01 --speed 600
    """
    factor = _parse_speed(speed)
    start = parse_instant(start_at) if start_at else MIN_TIME
    stop = parse_instant(until) if until else MAX_TIME

    from willbuy.ingest.files.reader import read_log
    from willbuy.stream.kafka.clients import reach
    from willbuy.stream.replay import send as sending

    if not run_unless_stopped(reach(settings)):  # Reading a large log takes a while: check first.
        raise typer.Exit(130)
    latest: sending.Progress | None = None

    def show(at: sending.Progress) -> None:
        nonlocal latest
        if at.sent and not latest:
            say(f"Resuming at {format_instant(at.time)}, after {at.sent:,} events.")
        latest = at
        progress(f"Replaying {format_instant(at.time)}", at.sent / at.total)

    with shown_steps() as (say, progress):
        log = read_log(data, settings)
        say(log.report())
        work = sending.replay(settings, log, speed=factor, start=start, stop=stop, on_progress=show)
        if not run_unless_stopped(work):
            raise WillbuyError("The replay was interrupted. The same command resumes it.")
    assert latest
    reached = format_instant(latest.time)
    typer.echo(f"Replayed {latest.total:,} events. The stream's time is {reached}.")


def _parse_speed(text: str) -> float:
    with suppress(ValueError):
        if (speed := math.inf if text == "max" else float(text)) > 0:
            return speed
    raise WillbuyError(f"--speed is {text!r}. Give max, or a number above 0: 1 is real time.")
