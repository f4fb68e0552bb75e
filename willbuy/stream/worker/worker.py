"""A worker: the Faust app, the processor, and the chores that run beside them."""

import asyncio
import gc
import logging
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import parse_duration, wall_clock
from willbuy.storage.checkpoints import Store, snapshot_path
from willbuy.storage.registry import Pointer, Registry
from willbuy.storage.version import Version
from willbuy.stream.app import wire
from willbuy.stream.kafka import clients as kafka
from willbuy.stream.kafka.faust_adapter import App
from willbuy.stream.kafka.topics import partition_counts
from willbuy.stream.monitoring.activity import Activity
from willbuy.stream.session_log.manifest import StreamManifest, ensure_stream
from willbuy.stream.session_log.reader import Position, committed, log_reader
from willbuy.stream.web.guards import bind
from willbuy.stream.web.server import Server
from willbuy.stream.worker.checkpoint_writer import CheckpointWriter
from willbuy.stream.worker.intake import Intake
from willbuy.stream.worker.outbox import Outbox
from willbuy.stream.worker.processor import LogProcessor
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.warming import warm_up

log = logging.getLogger(__name__)

_STOP_SECONDS = 25
_RETRY_SECONDS = 3


class Worker:
    manifest: StreamManifest
    processor: LogProcessor
    intake: Intake

    def __init__(self, settings: Settings) -> None:
        self.settings, self.registry, self.activity = settings, Registry(settings), Activity()
        self.stalled_seconds = 0
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._taking_over: asyncio.Task[None] | None = None
        self._pointer = self.registry.pointer()
        self._refused: tuple[Pointer | None, float] = None, 0.0
        self._committed: object = None
        self._progress: object = None

    @property
    def version(self) -> Version | None:
        return self.processor.state.serving.version

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    def fail(self, error: Exception) -> None:
        if not self._ended.done():
            self._ended.set_exception(error)

    async def run(self, port: int) -> None:
        """Work until `stop`, or raise. Stopping delivers and commits all that was applied."""
        async with AsyncExitStack() as stack:
            server = Server(self, bind(self.settings, port))
            version = self.registry.load() if self._pointer.current else None
            await kafka.reach(self.settings)
            await stack.enter_async_context(server.listening())
            await self._start(stack, version)
            reporter = server.report()
            stack.push_async_callback(reporter.sign_off)
            self._every(1, reporter.look)
            self._every(1, reporter.beat)
            self._spawn(self.processor.compute(lambda: warm_up(self.version)))
            self._spawn(self.intake.run())
            self._spawn(self.processor.run())
            self._every(0.3, self._follow_registry)
            self._every(0.5, self._commit)
            self._every(1, self._tick)
            self._every(1, self._watch)
            self._every(5, self._check_partitions)
            self._spawn(self._app.start())
            try:
                await self._ended
                await self._wind_down()
            finally:
                for task in self._tasks:
                    task.cancel()
                with suppress(TimeoutError):  # Leaving the group spares the others a timeout.
                    await asyncio.wait_for(self._app.leave(), 3)

    async def _wind_down(self) -> None:
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                await self._on_revoked()
                await self.processor.checkpoint()
                await self._commit()
        except TimeoutError:
            raise WillbuyError(
                f"The worker could not finish within {_STOP_SECONDS} s. Nothing is lost, but the "
                "next one may repeat some messages."
            ) from None

    async def _start(self, stack: AsyncExitStack, version: Version | None) -> None:
        settings, enter = self.settings, stack.enter_async_context
        self.manifest, partitions = await ensure_stream(settings)
        self._admin = await enter(kafka.admin(settings))
        self._offsets = await enter(kafka.consumer(settings))
        self._offsets.assign(self.manifest.sources)
        self._offsets.pause(*self.manifest.sources)
        outbox = Outbox(settings, await enter(kafka.producer(settings)), partitions, self.activity)
        store = Store(settings)
        self._checkpoints = CheckpointWriter(store, snapshot_path(settings, self.manifest.id))
        self.intake = Intake(settings, self.manifest, outbox)
        reader = await enter(log_reader(settings))
        self.processor = LogProcessor(self.manifest, reader, self.intake, outbox, self._checkpoints)
        await self.processor.recover(version)
        self._app = App(settings, store.folder, self.fail)
        wire(self._app, self.intake, self._on_assigned, self._on_revoked)
        if version:
            log.info("Serving model %s.", version.name)
        else:
            log.info("No model yet: building sessions and counts only. Run `willbuy retrain`.")

    def _on_assigned(self, partitions: list[TopicPartition]) -> None:
        async def take_over() -> None:
            while not (shards := await self._shards()):
                await asyncio.sleep(0.5)
            await self.processor.take_over(partitions, shards)
            log.info(
                "Ready, with %d of %d partitions.", len(partitions), len(self.manifest.sources)
            )

        self._committed, self._taking_over = None, self._spawn(take_over())

    async def _on_revoked(self) -> None:
        if self._taking_over:
            await asyncio.wait([self._taking_over])
        await self.processor.stand_down()
        await self._commit()

    async def _shards(self) -> list[Position] | None:
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(5):
                return (await committed(self._admin, self.settings, self.manifest))[1]
        return None

    async def _commit(self) -> None:
        commits = self.processor.commits()
        if commits and commits != self._committed and await self._app.commit_notes(commits):
            self._committed = commits
        if self._checkpoints.held and (shards := await self._shards()):
            leads = self.manifest.sources[0] in self.processor.partitions
            await self._checkpoints.release(shards, leads=leads)

    async def _follow_registry(self) -> None:
        pointer, (refused, retry_at) = None, self._refused
        try:
            pointer = self.registry.pointer()
            if pointer == self._pointer:
                self.activity.refusal = None
                return
            if pointer == refused and time.monotonic() < retry_at:
                return
            version = await asyncio.to_thread(self.registry.load, pointer.current)
            serving = ServedModel(self.settings, self.manifest.id, version)
        except (WillbuyError, OSError) as error:
            if str(error) != self.activity.refusal:
                log.error("Not swapping: %s", error)
            self.activity.refusal = str(error)
            self._refused = pointer, time.monotonic() + _RETRY_SECONDS
            return
        await self.processor.swap(serving)
        self._pointer, self.activity.refusal = pointer, None
        log.info("Serving model %s.", version.name)

    async def _tick(self) -> None:
        if self.processor.is_ready:
            now = wall_clock()
            with suppress(KafkaError, TimeoutError):
                ends = await asyncio.wait_for(self._offsets.end_offsets(self.manifest.sources), 5)
                self.activity.ends = ends
                await self.intake.tick(ends, now)
                if not self.intake.lag and not self.processor.lag:
                    self.stalled_seconds = 0

    async def _watch(self) -> None:
        """Count ticks, not seconds: a worker that was frozen has not been failing meanwhile."""
        progress = self.processor.progress
        self.stalled_seconds = 0 if progress != self._progress else self.stalled_seconds + 1
        self._progress = progress
        if self.stalled_seconds * 1000 > parse_duration(self.settings.patience):
            raise WillbuyError(
                f"The worker has made no progress for {self.settings.patience}. Check Kafka at "
                f"{self.settings.brokers}, and start it again; nothing is lost."
            )

    async def _check_partitions(self) -> None:
        with suppress(KafkaError, TimeoutError):
            counts = await asyncio.wait_for(partition_counts(self._admin), 5)
            # A broker that has just started shows no topics at all.
            if counts.keys() >= self.manifest.starts.keys():
                self.manifest.check_partitions(counts)

    def _every(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                await chore()

        self._spawn(repeat())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.fail(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
        return task


async def work(settings: Settings, port: int) -> None:
    """Run a worker until SIGINT or SIGTERM."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)  # Each batch makes tens of thousands of short-lived objects.
    sys.setswitchinterval(0.001)  # Three threads pass each click along.
    worker = Worker(settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, worker.stop)
    await worker.run(port)
