"""Commands that talk to Kafka."""

import math
import signal
import sys
from collections.abc import Coroutine
from contextlib import aclosing, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from willbuy.cli.command import check_out, with_settings
from willbuy.cli.progress import shown_steps
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME, format_instant, parse_instant, wall_clock

commands = typer.Typer()


@commands.command()
@with_settings
def broker(
    settings: Settings,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 9092,
) -> None:
    """Run a one-node Apache Kafka on loopback, until Ctrl-C.

    Its data lies under the home.

    Example: willbuy broker --port 9092
    """
    from willbuy.demo.broker import LocalBroker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(settings.home_path / "kafka", port) as kafka:
        print(f"Kafka is ready at {kafka.address}, with its data in {kafka.folder}", flush=True)
        kafka.wait()


@commands.command()
@with_settings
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

    if not _run_unless_stopped(reach(settings)):  # Reading a large log takes a while: check first.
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
        if not _run_unless_stopped(work):
            raise WillbuyError("The replay was interrupted. The same command resumes it.")
    assert latest
    reached = format_instant(latest.time)
    typer.echo(f"Replayed {latest.total:,} events. The stream's time is {reached}.")


@commands.command()
@with_settings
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

    if not _run_unless_stopped(copy()) and exit_at_end:
        raise WillbuyError(f"Interrupted before the end of {name}.")


@commands.command()
@with_settings
def audience(
    settings: Settings,
    out: Annotated[Path, typer.Option(help="A .csv for spreadsheets, or .jsonl for programs.")],
    since: Annotated[str, typer.Option(help="A duration or an ISO time.")] = "24h",
    top: Annotated[int | None, typer.Option(min=1, help="At most this many rows.")] = None,
    min_probability: Annotated[
        float | None, typer.Option(min=0, max=1, help="What counts as likely; else will_buy.")
    ] = None,
) -> None:
    """List who was likely to buy, left, and has not bought since.

    Example: willbuy audience --since 24h --top 500 --out audience.csv
    """
    check_out(out, ".csv", ".jsonl")

    import asyncio

    from willbuy.actions.audience import choose, write_audience
    from willbuy.stream.audience import read_recent

    recent = asyncio.run(read_recent(settings, since, wall_clock()))
    chosen = choose(recent.visits, recent.seen, settings.timeout_ms, top, min_probability)
    write_audience(out, chosen)
    typer.echo(
        f"Wrote {len(chosen):,} rows to {out}, from the {len(recent.visits):,} visits "
        f"that ended since {format_instant(max(recent.start, 0))}.",
        err=True,
    )


def _parse_speed(text: str) -> float:
    with suppress(ValueError):
        if (speed := math.inf if text == "max" else float(text)) > 0:
            return speed
    raise WillbuyError(f"--speed is {text!r}. Give max, or a number above 0: 1 is real time.")


def _run_unless_stopped(work: Coroutine[Any, Any, object]) -> bool:
    """Tell whether the work ran to its end. Ctrl-C and SIGTERM cancel it."""
    import asyncio

    from aiokafka.errors import KafkaError

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # aiokafka raises an error to us, and also leaves it on futures that nobody awaits.
        if not isinstance(context.get("exception"), KafkaError):
            loop.default_exception_handler(context)

    async def run() -> bool:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
        loop.set_exception_handler(report)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task
        return not task.cancelled()

    return asyncio.run(run())
