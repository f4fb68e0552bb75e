"""A worker's parts, and what it does when its partitions change. `stream/app.py` runs them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiokafka import TopicPartition

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage.checkpoints import Store, snapshot_path
from willbuy.storage.version import Version
from willbuy.stream.kafka.clients import admin, retry_for_ever
from willbuy.stream.kafka.publisher import Publisher
from willbuy.stream.kafka.topic_state import TopicState
from willbuy.stream.monitoring.activity import Activity
from willbuy.stream.session_log.manifest import StreamManifest, ensure_stream, input_topics
from willbuy.stream.session_log.positions import Position, Positions, open_positions
from willbuy.stream.session_log.reader import LogReader, log_reader
from willbuy.stream.worker.archiver import Archiver
from willbuy.stream.worker.checkpoint_writer import CheckpointWriter
from willbuy.stream.worker.clock import SteadyClock
from willbuy.stream.worker.input_watch import InputWatch
from willbuy.stream.worker.intake import Intake
from willbuy.stream.worker.model_updates import ModelUpdates
from willbuy.stream.worker.outbox import Outbox
from willbuy.stream.worker.processor import LOG_REPLACED, LogProcessor, Phase
from willbuy.stream.worker.recovery import Recovery
from willbuy.stream.worker.shards import shards_of
from willbuy.stream.worker.watchdog import Watchdog

logger = logging.getLogger(__name__)

CommitOffsets = Callable[[Mapping[TopicPartition, int]], Awaitable[None]]


@dataclass(slots=True)
class Worker:
    settings: Settings
    manifest: StreamManifest
    clock: SteadyClock
    inputs: InputWatch
    intake: Intake
    reader: LogReader
    processor: LogProcessor
    outbox: Outbox
    positions: Positions
    checkpoints: CheckpointWriter
    models: ModelUpdates
    archiver: Archiver
    watchdog: Watchdog
    partitions: tuple[TopicPartition, ...] = ()  # what the consumer group has assigned to it
    _click_partitions: int = 0  # how many the clicks topic had then
    _before_outage: tuple[int, int | None] | None = None  # the log's offset and checksum

    @property
    def version(self) -> Version | None:
        return self.processor.access.state.served.version

    @property
    def activity(self) -> Activity:
        return self.outbox.activity

    @property
    def is_ready(self) -> bool:
        return self.processor.phase is Phase.READY

    async def take_over(self, partitions: tuple[TopicPartition, ...]) -> None:
        """Catch up with the session log, and then read these partitions. It may be cancelled."""
        self.partitions, self._click_partitions = partitions, 0
        while not (count := _click_partitions(self.settings, await self.inputs.look())):
            await asyncio.sleep(0.5)
        await asyncio.shield(self._own_shards(count))
        while not self.is_ready:
            await asyncio.sleep(0.01)
        self.intake.assign(partitions)
        while not (await self._check_topics() and self.intake.reads_all):
            await asyncio.sleep(0.05)
        total = sum(source.is_open for source in self.processor.watermark.sources)
        logger.info("Ready, with %d of %d partitions.", len(partitions), total)

    async def stand_down(self) -> None:
        """Stop reading, and deliver all that was read."""
        self._click_partitions = 0
        await self.intake.close()
        await self.processor.stand_down()

    async def watch_inputs(self) -> None:
        """Follow changes to the input topics, and let idle partitions move the watermark."""
        if await self._check_topics():
            await self.intake.note_idle(self.inputs.states)
            count = _click_partitions(self.settings, self.inputs.states)
            if count and self._click_partitions not in (0, count):
                await self._own_shards(count)

    async def commit(self, commit_offsets: CommitOffsets) -> None:
        """Say how far the shards are delivered, and write the checkpoint that this allows."""
        delivered, positions = self.processor.delivered, dict(self.processor.shards.positions)
        await self.positions.write(self.outbox.publisher, positions)
        if delivered:  # Only lag tools and `retrain` read these.
            offsets = {
                TopicPartition(source.topic, source.partition): source.offset
                for source in delivered.sources
                if source.is_open
            }
            await commit_offsets(
                {each: offsets[each] for each in self.partitions if each in offsets}
            )
        shards = await self.positions.read_so_far()
        await self.checkpoints.release(shards, leads=0 in self.processor.shards.positions)

    async def _own_shards(self, click_partitions: int) -> None:
        clicks = self.settings.topic("clicks")
        numbers = (each.partition for each in self.partitions if each.topic == clicks)
        shards = shards_of(numbers, click_partitions, self.manifest.shards)
        self._click_partitions = click_partitions
        await self.processor.take_over(lambda: self._positions_of(shards))

    async def _positions_of(self, shards: list[int]) -> dict[int, Position]:
        positions = await self.positions.read_checked(self.reader)
        return {shard: positions[shard] for shard in shards}

    async def _check_topics(self) -> bool:
        processor = self.processor
        before, was_ready = processor.watermark, self.is_ready
        if (states := await self.inputs.look()) is None:
            self._before_outage = self._before_outage or (processor.offset, processor.checksum)
            return False
        if self._before_outage and await self.reader.has_lost(*self._before_outage):
            raise WillbuyError(LOG_REPLACED)
        self._before_outage = None
        return was_ready and await self.intake.check_topics(states, before)


def _click_partitions(settings: Settings, states: Mapping[str, TopicState] | None) -> int:
    state = (states or {}).get(settings.topic("clicks"))
    return len(state.partitions) if state else 0


@asynccontextmanager
async def open_worker(
    settings: Settings, models: ModelUpdates, version: Version | None
) -> AsyncIterator[Worker]:
    """Connect to Kafka, and recover the state."""
    async with AsyncExitStack() as stack:
        enter, clock = stack.enter_async_context, SteadyClock()
        stream = await ensure_stream(settings)
        manifest, client = stream.manifest, await enter(admin(settings))
        publisher = await enter(Publisher(settings, stream.size_limits, clock))
        reader = await enter(log_reader(settings, client))
        positions = await enter(open_positions(settings, manifest, client))
        retry_for_ever()

        store, outbox = Store(settings), Outbox(settings, publisher, Activity())
        checkpoints = CheckpointWriter(store, snapshot_path(settings, manifest.id))
        intake = Intake(settings, manifest.first_watermark(), outbox, clock)
        recovery = Recovery(settings, manifest, store, reader, positions)
        processor = LogProcessor(reader, intake, outbox, checkpoints, recovery, manifest.shards)
        await processor.recover(version)
        if version:
            logger.info("Serving model %s.", version.name)
        else:
            logger.info("No model yet: building visits and counts only. Run `willbuy retrain`.")
        yield Worker(
            settings=settings,
            manifest=manifest,
            clock=clock,
            inputs=InputWatch(client, input_topics(settings)),
            intake=intake,
            reader=reader,
            processor=processor,
            outbox=outbox,
            positions=positions,
            checkpoints=checkpoints,
            models=models,
            archiver=Archiver(settings),
            watchdog=Watchdog(settings, intake, processor),
        )
