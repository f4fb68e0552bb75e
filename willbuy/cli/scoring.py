"""Commands that score a stream or files, and the one that ends a stream."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.progress import shown_steps
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Prediction
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAWN, parse_instant

commands = typer.Typer()


@commands.command()
@with_settings
def worker(
    settings: Settings,
    port: Annotated[int, typer.Option(help="The HTTP port; 0 for any.", min=0, max=65535)] = 6066,
) -> None:
    """Read clicks and buys, and publish scores and predictions. Start more to scale out.

    Example: willbuy worker --brokers kafka-1:9092 --port 6067
    """
    import asyncio
    import logging
    import traceback

    from willbuy.stream.worker import work

    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)s.%(msecs)03dZ %(message)s", datefmt="%Y-%m-%dT%H:%M:%S")
    logging.getLogger("willbuy").setLevel(logging.INFO)
    for noisy in ("aiokafka", "asyncio"):  # They log each retry; what fails for good is raised.
        logging.getLogger(noisy).addHandler(logging.NullHandler())
        logging.getLogger(noisy).propagate = False
    code = 1
    try:
        asyncio.new_event_loop().run_until_complete(work(settings, port))
        code = 0
    except (WillbuyError, OSError) as error:
        print(f"willbuy: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    # A thread may be stuck, or deep in a rebuild. No state depends on how a worker ends.
    os._exit(code)


@commands.command()
@with_settings
def predict(
    settings: Settings,
    data: Annotated[list[Path], typer.Argument(help="Log files, or a folder of them.")],
    out: Annotated[Path, typer.Option(help="A .jsonl file, or .dat for the challenge's format.")],
    since: Annotated[
        str | None, typer.Option("--from", help="Only visits with a last click from then on.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A version, if not the current one.")] = None,
) -> None:
    """Score log files, with no broker.

    Example: willbuy predict yoochoose-test.dat --out solution.dat
    """
    start = parse_instant(since) if since else DAWN
    if out.suffix.lower() not in (".jsonl", ".dat") or out.is_dir():
        raise WillbuyError(f"--out is {out}. Name a .jsonl file, or a .dat file.")

    from willbuy.offline.predict import predict, write_predictions
    from willbuy.storage.logs import read_log
    from willbuy.storage.logs.finding import find_logs
    from willbuy.storage.registry import Registry

    if out.exists() and any(map(out.samefile, find_logs(data)[0])):
        raise WillbuyError(f"{out} is one of the logs to score. Give another --out.")
    version, count = Registry(settings).load(model), 0
    with shown_steps() as (say, progress):
        log = read_log(data, settings)
        say(log.report())

        def batches() -> Iterator[list[Prediction]]:
            nonlocal count
            chunks = log.chunks(lambda done: progress("Scoring", done))
            for batch in predict(settings, version, chunks, start):
                count += len(batch)
                yield batch

        write_predictions(out, batches())
    typer.echo(f"Scored {count:,} visits with model {version.name} into {out}.")


@commands.command()
@with_settings
def reset(
    settings: Settings,
    discard: Annotated[
        bool, typer.Option("--discard", help="Do not move finished visits into the history first.")
    ] = False,
) -> None:
    """End a stream that cannot go on. The next worker reads the topics anew, from --start.

    Models, the history and the shop's own topics stay. Open visits are forgotten.

    Example: willbuy reset
    """
    import asyncio

    from willbuy.stream import reset as ending
    from willbuy.stream.archive import archive

    asyncio.run(ending.check_no_workers(settings))
    if not discard:
        try:
            part = archive(settings)
        except WillbuyError as error:
            raise WillbuyError(
                f"The stream's visits cannot be kept, so a reset needs --discard. {error}"
            ) from None
        typer.echo(f"Moved {part.visits if part else 0:,} finished visits into the history.")
    ended = asyncio.run(ending.reset(settings))
    advice = "The stream has ended. Run `willbuy retrain`, so that its visits stay in the counts."
    typer.echo(advice if ended else "There is no stream to end.")
