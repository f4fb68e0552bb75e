"""The `broker` command."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.schemas.settings import Settings


@with_settings("home")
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
