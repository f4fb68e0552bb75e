"""Start a worker's process, and stop it."""

import asyncio
import gc
import signal
import sys
from contextlib import suppress

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.app import declare
from willbuy.stream.kafka.clients import reach
from willbuy.stream.kafka.faust_adapter import App
from willbuy.stream.session_log.manifest import GROUP
from willbuy.stream.web.guards import bind
from willbuy.stream.web.server import Server
from willbuy.stream.worker.model_updates import ModelUpdates
from willbuy.stream.worker.warming import warm_up
from willbuy.stream.worker.worker import Worker, open_worker

_STOP_SECONDS = 25


async def run_worker(settings: Settings, port: int) -> None:
    """Work until SIGINT or SIGTERM, or raise. Stopping delivers all that was applied."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)  # Each batch makes tens of thousands of short-lived objects.
    sys.setswitchinterval(0.001)  # Three threads pass each click along.
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)

    server, models = Server(settings, bind(settings, port)), ModelUpdates(settings)
    version = models.first()
    await reach(settings)
    async with server.listening(), open_worker(settings, models, version) as worker:
        reporter = server.report(worker)
        app = App(settings, settings.topic(GROUP), worker.checkpoints.store.folder)
        declare(app, worker, reporter)
        app.spawn(worker.processor.access.compute(lambda: warm_up(worker.version)))
        try:
            await app.run_until(stopped)
            await _wind_down(app, worker)
        finally:
            with suppress(TimeoutError):  # Leaving the group spares the others a timeout.
                await asyncio.wait_for(app.leave(), 3)
            await reporter.sign_off()


async def _wind_down(app: App, worker: Worker) -> None:
    try:
        async with asyncio.timeout(_STOP_SECONDS):
            await app.give_up_partitions()
            await worker.processor.last_checkpoint()
            await worker.commit(app.commit_offsets)
    except TimeoutError:
        raise WillbuyError(
            f"The worker could not finish within {_STOP_SECONDS} s. Nothing is lost, but the "
            "next one may repeat some messages."
        ) from None
