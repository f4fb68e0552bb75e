"""Commands that work on a stream, and end it."""

import os
import sys
import time
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings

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
    import logging
    import traceback

    import uvloop

    from willbuy.stream.worker.worker import work

    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)s.%(msecs)03dZ %(message)s", datefmt="%Y-%m-%dT%H:%M:%S")
    logging.getLogger("willbuy").setLevel(logging.INFO)
    for noisy in ("aiokafka", "asyncio"):  # They log each retry; what fails for good is raised.
        logging.getLogger(noisy).addHandler(logging.NullHandler())
        logging.getLogger(noisy).propagate = False
    code = 1
    try:
        uvloop.new_event_loop().run_until_complete(work(settings, port))
        code = 0
    except (WillbuyError, OSError) as error:
        print(f"willbuy: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    # A thread may be stuck, or deep in a rebuild. No state depends on how a worker ends.
    os._exit(code)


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

    from willbuy.stream.session_log import reset as ending
    from willbuy.stream.session_log.archive import archive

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
