"""Decode the records of this worker's partitions, and append them to the session log."""

import asyncio
import logging
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

from aiokafka import TopicPartition

from willbuy.engine.sessions.blocks import Block, BlockHeader
from willbuy.engine.sessions.watermark import Watermark
from willbuy.ingest.registry import RegistryUnavailable, SchemasNeeded
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, parse_duration
from willbuy.stream.kafka.faust_adapter import POLL_RECORDS, Fetched
from willbuy.stream.kafka.publisher import RecordTooLarge
from willbuy.stream.kafka.topic_state import Offsets, TopicState, offsets_in
from willbuy.stream.worker.block_builder import BlockBuilder, in_pieces
from willbuy.stream.worker.clock import SteadyClock, monotonic_ms
from willbuy.stream.worker.idleness import Idleness
from willbuy.stream.worker.outbox import Outbox
from willbuy.stream.worker.topic_changes import expired, topic_changes

logger = logging.getLogger(__name__)

_MAX_BLOCKS_AHEAD = 6  # of this worker's log processor
_MAX_POLLS = 8  # in one block: this bounds the memory when records are large


@dataclass(slots=True)
class _Reading:
    """One of this worker's partitions."""

    source: int
    offset: int  # All before it is in the session log.
    clicked: int = MIN_TIME
    has_newer_click: bool = False  # since the last tick
    lag: int = 0


class Intake:
    """It keeps nothing that matters: where to go on reading is in the session log itself."""

    def __init__(
        self, settings: Settings, watermark: Watermark, outbox: Outbox, clock: SteadyClock
    ) -> None:
        self._clicks_topic, self._outbox, self._clock = settings.topic("clicks"), outbox, clock
        self._builder = BlockBuilder(settings)
        self._idleness = Idleness(replay_silence=parse_duration(settings.patience) // 2)
        self.watermark = watermark  # as of the blocks that this worker has applied
        self._assigned: list[TopicPartition] = []
        self._readings: dict[TopicPartition, _Reading] = {}
        self._seeks: dict[TopicPartition, int] = {}
        self._waiting: dict[TopicPartition, Fetched] = {}
        self._fitting = POLL_RECORDS  # how many records like the latest would fit in a block
        self._polls = self._appended = self._applied = 0
        self._has_room, self._has_work = asyncio.Event(), asyncio.Event()
        self._lock = asyncio.Lock()

    @property
    def lag(self) -> int:
        """Count the records that could be read now, and are not yet."""
        return sum(reading.lag for reading in self._readings.values())

    @property
    def offsets(self) -> list[int]:
        return [reading.offset for reading in self._readings.values()]

    @property
    def reads_all(self) -> bool:
        return len(self._readings) == len(self._assigned)

    def follow(self, offset: int, watermark: Watermark) -> None:
        """Learn how far the log processor has come."""
        if watermark.skipped_blocks != self.watermark.skipped_blocks:
            self._readings = {}  # They may be ahead of the log. `check_topics` begins them anew.
        if watermark.changes != self.watermark.changes:
            readings = self._readings.items()
            self._readings = {p: r for p, r in readings if _is_open(watermark, p, r.source)}
        self._applied, self.watermark = offset, watermark
        if self._appended - offset < _MAX_BLOCKS_AHEAD:
            self._has_room.set()

    def assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Read these from the next `check_topics` on. The log must have been applied to its end."""
        self._assigned = list(partitions)

    async def close(self) -> None:
        """Stop reading, and wait for the batch in hand to reach the log."""
        self._assigned, self._readings, self._seeks = [], {}, {}
        self._has_room.set()
        async with self._lock:
            pass

    async def seeks(self) -> Mapping[TopicPartition, int]:
        await self._has_room.wait()
        seeks, self._seeks = self._seeks, {}
        return seeks

    async def take(self, batch: list[Fetched]) -> None:
        """Add a poll to the next block. In a queue, small polls would each wait a round trip."""
        if self._polls == _MAX_POLLS or _size([*self._waiting.values(), *batch]) > POLL_RECORDS:
            await self._append_waiting()
        self._polls += 1
        for each in batch:
            held = self._waiting.get(each.partition)
            if held and held.stop == each.start:  # If not, `_unread` asks again for what is lost.
                each = replace(each, start=held.start, records=held.records + each.records)
            self._waiting[each.partition] = each
        self._has_work.set()

    async def append_when_free(self) -> None:
        """Make a block of the polls that have come, as soon as the last block is written."""
        while await self._has_work.wait():
            await self._append_waiting()

    async def check_topics(self, states: Mapping[str, TopicState], before: Watermark) -> bool:
        """Note in the log how the topics have changed, and tell whether they are as it says.

        `before` is the watermark from before Kafka was asked for the `states`.
        """
        async with self._lock:
            if before.changes != self.watermark.changes:
                return False
            if header := topic_changes(before, states, self._clock()):
                await self._append(Block(header).encode())
                return False
            for partition in list(self._assigned):
                if offsets := offsets_in(states, partition):
                    await self._check_partition(partition, offsets)
            return True

    async def note_idle(self, states: Mapping[str, TopicState]) -> None:
        """Note in the log which partitions have nothing new. An open transaction may have."""
        async with self._lock:
            quiet = {}
            for partition, reading in self._readings.items():
                if (offsets := offsets_in(states, partition)) and not reading.has_newer_click:
                    quiet[reading.source] = reading.offset, offsets.end
                reading.has_newer_click = False
            if idle := self._idleness.tick(self.watermark, monotonic_ms(), quiet):
                await self._append(Block(BlockHeader(idle=idle)).encode())

    async def _check_partition(self, partition: TopicPartition, offsets: Offsets) -> None:
        if partition not in self._readings and partition in self._assigned:
            for number, source in enumerate(self.watermark.sources):
                if _is_open(self.watermark, partition, number):
                    self._readings[partition] = _Reading(number, source.offset)
                    self._seeks[partition] = source.offset
                    self._waiting.pop(partition, None)
        if not (reading := self._readings.get(partition)):
            return
        reading.offset = max(reading.offset, self.watermark.sources[reading.source].offset)
        if reading.offset < offsets.start:
            name = f"{partition.topic}/{partition.partition}"
            header = expired(name, reading.source, reading.offset, offsets, self._clock())
            await self._append(Block(header).encode())
            self._seeks[partition] = reading.offset = offsets.start
        reading.lag = max(offsets.stable - reading.offset, 0)

    async def _append_waiting(self) -> None:
        async with self._lock:
            readings, waiting, self._waiting = self._readings, self._waiting.values(), {}
            self._polls = 0
            self._has_work.clear()
            if batch := [rest for each in waiting if (rest := self._unread(each))]:
                batch.sort(key=lambda each: each.partition.topic != self._clicks_topic)
                try:
                    await self._append_batch(batch, readings)
                except SchemasNeeded:
                    await self._fetch_schemas()
                    self._seeks |= {
                        each: reading.offset for each, reading in self._readings.items()
                    }

    async def _fetch_schemas(self) -> None:
        """While the registry is down the records stay unread, and so hold the watermark back."""
        try:
            await asyncio.to_thread(self._builder.decoder.fetch_schemas)
        except RegistryUnavailable as error:
            if not self._outbox.activity.waiting_for:
                logger.warning("Records wait for the schema registry. %s", error)
            self._outbox.activity.waiting_for = str(error)
            await asyncio.sleep(1)
        else:
            self._outbox.activity.waiting_for = None

    def _unread(self, fetched: Fetched) -> Fetched | None:
        """Cut off what the log holds already, and ask again for what went missing before it."""
        if not (reading := self._readings.get(fetched.partition)):
            return None
        offset = reading.offset = max(reading.offset, self.watermark.sources[reading.source].offset)
        if fetched.start > offset:
            self._seeks[fetched.partition] = offset
        if not fetched.start <= offset < fetched.stop:
            return None
        skipped = bisect_left(fetched.records, offset, key=attrgetter("offset"))
        return replace(fetched, start=offset, records=fetched.records[skipped:])

    async def _append_batch(
        self, batch: list[Fetched], readings: dict[TopicPartition, _Reading]
    ) -> None:
        """Append a batch as one block or, if the log's topic would refuse that, as several."""
        size, room = _size(batch), self._outbox.block_room
        # A block that turns out too large is decoded twice, so go by the last one first.
        if fits := size <= max(self._fitting, 1):
            sources = [readings[each.partition].source for each in batch]
            is_first = self.watermark.reached == MIN_TIME
            built = self._builder.build(batch, sources, self._clock(), is_first=is_first)
            data = built.block.encode()
            fits = len(data) <= room or (size <= 1 and len(batch) == 1)
            self._fitting = max(size, 1) * room // len(data)
        if not fits:
            for half in _halves(batch):
                await self._append_batch(half, readings)
            return
        # Rejects first: once the block is in the log, nobody reads these records again.
        await self._outbox.reject(built.rejects)
        try:
            for piece in [data] if len(data) <= room else in_pieces(built.block, room):
                await self._append(piece)
        except RecordTooLarge:  # The topic's limit is lower than was known.
            await self._append_batch(batch, readings)
            return
        self._outbox.activity.note_decoded(size, built.decoded)
        for fetched, read in zip(batch, built.block.header.ranges, strict=True):
            reading = readings[fetched.partition]
            reading.offset, reading.lag = read.stop, fetched.lag
            reading.has_newer_click |= read.clicked > reading.clicked
            reading.clicked = max(reading.clicked, read.clicked)

    async def _append(self, block: bytes) -> None:
        self._appended = await self._outbox.append(block) + 1
        if self._readings and self._appended - self._applied >= _MAX_BLOCKS_AHEAD:
            self._has_room.clear()


def _is_open(watermark: Watermark, partition: TopicPartition, number: int) -> bool:
    source = watermark.sources[number] if number < len(watermark.sources) else None
    return source is not None and source.is_open and (source.topic, source.partition) == partition


def _size(batch: list[Fetched]) -> int:
    return sum(len(each.records) for each in batch)


def _halves(batch: list[Fetched]) -> tuple[list[Fetched], list[Fetched]]:
    if len(batch) > 1:
        return batch[: len(batch) // 2], batch[len(batch) // 2 :]
    [whole], half = batch, len(batch[0].records) // 2
    middle = whole.records[half].offset
    first = replace(whole, stop=middle, records=whole.records[:half])
    return [first], [replace(whole, start=middle, records=whole.records[half:])]
