"""The `worker` command."""

import os
import sys
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.logging_setup import set_up_logging
from willbuy.cli.setting_groups import CONNECTION, HOME, INPUT, TOPICS, WORKER
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings


@with_settings(HOME, INPUT, CONNECTION, TOPICS, "partitions", "start", WORKER)
def worker(
    settings: Settings,
    port: Annotated[int, typer.Option(help="The HTTP port; 0 for any.", min=0, max=65535)] = 6066,
) -> None:
    """Read clicks and buys, and publish scores and predictions. Start more to scale out.

    Example: willbuy worker --brokers kafka-1:9092 --port 6067
    """
    import traceback

    import uvloop

    from willbuy.stream.run import run_worker

    set_up_logging(settings, is_service=True)
    code = 1
    try:
        uvloop.new_event_loop().run_until_complete(run_worker(settings, port))
        code = 0
    except (WillbuyError, OSError) as error:
        print(f"willbuy: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    # A thread may be stuck, or deep in a rebuild. No state depends on how a worker ends.
    os._exit(code)
