"""The `demo` command."""

import signal
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import INPUT
from willbuy.schemas.settings import Settings


@with_settings(INPUT, "timeout")
def demo(
    settings: Settings,
    data: Annotated[
        list[Path] | None, typer.Option(help="Logs with buys; a generated shop if left out.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The dashboard's port; 0 for any.")
    ] = 0,
    exit_at_end: Annotated[bool, typer.Option("--exit", help="Stop after the summary.")] = False,
) -> None:
    """Run it all on this machine.

    It starts Kafka and a worker, trains, replays, retrains and swaps. Then the shop runs in real
    time until Ctrl-C. It uses a temporary home and a broker of its own, whatever the settings say.

    Example: willbuy demo --exit
    """
    from willbuy.demo.tour import tour

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="willbuy-demo-") as folder:
        tour(settings, data or [], port, Path(folder), goes_on=not exit_at_end)
