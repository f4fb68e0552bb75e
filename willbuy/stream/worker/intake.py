"""Stage one: decode the records of this worker's partitions, and append them to the session log."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
from aiokafka import TopicPartition

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import NO_EVENTS
from willbuy.engine.sessions.timeline import Block
from willbuy.engine.sessions.watermark import Clock, Read, is_late
from willbuy.ingest.decoding import Decoder
from willbuy.schemas.events import MAX_AHEAD
from willbuy.schemas.messages import Reject
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, wall_clock
from willbuy.stream.kafka.clients import Record
from willbuy.stream.kafka.faust_adapter import POLL_RECORDS, Fetched
from willbuy.stream.replay.marks import MARK_KEY, ReplayWatermark
from willbuy.stream.session_log.manifest import StreamManifest
from willbuy.stream.worker import rejects
from willbuy.stream.worker.outbox import Outbox

_AHEAD = 6  # blocks that the intake may be ahead of this worker's state
_MAX_POLLS = 8  # in one block: this bounds the memory when records are large
_BLOCK_BYTES = 950_000  # Kafka's default limit is 1 MB a record.


@dataclass(slots=True)
class _Reading:
    """One of this worker's partitions."""

    source: int
    offset: int  # all before it is in the session log
    reached: int = MIN_TIME
    has_news: bool = False  # since the last tick
    lag: int = 0


class Intake:
    """It keeps nothing that matters: where to go on reading is in the session log itself."""

    def __init__(self, settings: Settings, manifest: StreamManifest, outbox: Outbox) -> None:
        self._settings, self._manifest, self._outbox = settings, manifest, outbox
        self._decoder = Decoder(settings)
        self._clock = manifest.clock()
        self._readings: dict[TopicPartition, _Reading] = {}
        self._seeks: dict[TopicPartition, int] = {}
        self._waiting: dict[TopicPartition, Fetched] = {}
        self._fitting = POLL_RECORDS  # how many records like the latest would fit in a block
        self._polls = self._appended = self._applied = 0
        self._has_room, self._has_work = asyncio.Event(), asyncio.Event()
        self._turn = asyncio.Lock()

    @property
    def lag(self) -> int:
        return sum(reading.lag for reading in self._readings.values())

    @property
    def offsets(self) -> list[int]:
        return [reading.offset for reading in self._readings.values()]

    def follow(self, offset: int, clock: Clock) -> None:
        """Learn how far the state has come."""
        self._applied, self._clock = offset, clock
        if self._appended - offset < _AHEAD:
            self._has_room.set()

    def open(self, partitions: Iterable[TopicPartition]) -> None:
        """Begin to read. The state must have seen all that the former owners appended."""
        for partition in partitions:
            source = self._manifest.sources.index(partition)
            self._seeks[partition] = offset = self._clock.sources[source].offset
            self._readings[partition] = _Reading(source, offset)

    async def close(self) -> None:
        """Stop reading, and wait for the batch in hand to reach the log."""
        self._readings, self._seeks = {}, {}
        self._has_room.set()
        async with self._turn:
            pass

    async def seeks(self) -> Mapping[TopicPartition, int]:
        await self._has_room.wait()
        seeks, self._seeks = self._seeks, {}
        return seeks

    async def take(self, batch: list[Fetched]) -> None:
        """Add a poll to the next block. In a queue, small polls would each wait a round trip."""
        if self._polls == _MAX_POLLS or _size([*self._waiting.values(), *batch]) > POLL_RECORDS:
            await self._log_waiting()
        self._polls += 1
        for each in batch:
            held = self._waiting.get(each.partition)
            if held and held.stop == each.start:  # If not, `_unread` asks again for what is lost.
                each = replace(each, start=held.start, records=held.records + each.records)
            self._waiting[each.partition] = each
        self._has_work.set()

    async def run(self) -> None:
        while await self._has_work.wait():
            await self._log_waiting()

    async def tick(self, ends: Mapping[TopicPartition, int], now: int) -> None:
        """Log which partitions were idle when, at `now`, they ended at `ends`."""
        async with self._turn:
            reads = []
            for partition, reading in self._readings.items():
                reading.lag = max(ends[partition] - reading.offset, 0)
                is_idle, reading.has_news = not reading.lag and not reading.has_news, False
                if is_idle and self._clock.can_move(self._clock.sources[reading.source]):
                    reads.append(Read(reading.source, reading.offset, reading.offset, idle_at=now))
            if reads:
                await self._append(Block(reads, NO_EVENTS, np.empty(0, np.int64)).encode())

    async def _log_waiting(self) -> None:
        async with self._turn:
            readings, waiting, self._waiting = self._readings, self._waiting.values(), {}
            self._polls = 0
            self._has_work.clear()
            if batch := [rest for each in waiting if (rest := self._unread(each))]:
                batch.sort(key=lambda each: readings[each.partition].source)  # clicks first
                await self._log(batch, readings)

    def _unread(self, fetched: Fetched) -> Fetched | None:
        """Cut off what the log holds already, and ask again for what went missing before it."""
        if not (reading := self._readings.get(fetched.partition)):
            return None
        offset = reading.offset = max(reading.offset, self._clock.sources[reading.source].offset)
        if fetched.start > offset:
            self._seeks[fetched.partition] = offset
        if not fetched.start <= offset < fetched.stop:
            return None
        skipped = bisect_left(fetched.records, offset, key=attrgetter("offset"))
        return replace(fetched, start=offset, records=fetched.records[skipped:])

    async def _log(
        self,
        batch: list[Fetched],
        readings: dict[TopicPartition, _Reading],
    ) -> None:
        reads = [Read(readings[each.partition].source, each.start, each.stop) for each in batch]
        # A block that turns out too large is decoded twice, so go by the last one first.
        if fits := (size := _size(batch)) <= max(self._fitting, 1):
            block, refused = self._decode(batch, reads)
            data = block.encode()
            fits = len(data) <= _BLOCK_BYTES or size <= 1
            self._fitting = max(size, 1) * _BLOCK_BYTES // len(data)
        if not fits:
            for half in _halves(batch):
                await self._log(half, readings)
            return
        # Rejects first: once the block is in the log, nobody reads these records again.
        await self._outbox.reject(refused)
        await self._append(data)
        for fetched, read in zip(batch, reads, strict=True):
            reading = readings[fetched.partition]
            reading.offset, reading.lag = read.stop, fetched.lag
            reading.has_news |= read.reached > reading.reached
            reading.reached = max(reading.reached, read.reached)

    def _decode(self, batch: list[Fetched], reads: list[Read]) -> tuple[Block, list[Reject]]:
        records: list[Record] = []
        bounds, now = [0], wall_clock()
        for fetched, read in zip(batch, reads, strict=True):
            records += _without_marks(fetched.records, read)
            bounds.append(len(records))
        values = [record.value for record in records]
        clicks = bounds[sum(read.source < self._manifest.shards for read in reads)]
        decoded = self._decoder.decode_both(values[:clicks], values[clicks:])
        self._outbox.activity.ignored += decoded.ignored
        ts, refused = decoded.events.rows["ts"], decoded.rejects
        is_future = ts > now + MAX_AHEAD
        late = is_late(decoded.events.rows, self._clock.time, self._clock.timeout)
        for reason, found in (("future", is_future), ("late", late)):
            distinct = dict.fromkeys(decoded.records[found].tolist())
            refused += [(place, reason, rejects.DETAILS[reason]) for place in distinct]
        kept = ~(is_future | late)
        events, places = decoded.events[kept], decoded.records[kept]
        sent = _column(records, "timestamp")
        sent = np.where((sent > 0) & (sent < now), sent, now)[places]
        # No event moves time past its own sending, however it is dated.
        times, edges = np.minimum(events.rows["ts"], sent), places.searchsorted(bounds).tolist()
        for read, start, stop in zip(reads, edges, edges[1:], strict=False):
            if stop > start:
                read.events = stop - start
                read.newest = int(events.rows["ts"][start:stop].max())
                read.reached, read.sent = int(times[start:stop].max()), int(sent[start:stop].max())
        block = Block(reads, events, _column(records, "offset")[places])
        return block, [
            rejects.of_record(batch[bisect_right(bounds, at) - 1].partition, records[at], *why)
            for at, *why in refused
        ]

    async def _append(self, data: bytes) -> None:
        self._appended = await self._outbox.append(data) + 1
        if self._readings and self._appended - self._applied >= _AHEAD:
            self._has_room.clear()


def _size(batch: list[Fetched]) -> int:
    return sum(len(each.records) for each in batch)


def _column(records: list[Record], name: str) -> Array:
    return np.fromiter(map(attrgetter(name), records), np.int64, len(records))


def _without_marks(records: list[Record], read: Read) -> list[Record]:
    """Note a replay's last mark in the read. What only looks like a mark stays, to be rejected."""
    return [each for each in records if each.key != MARK_KEY or not _is_mark(each, read)]


def _is_mark(record: Record, read: Read) -> bool:
    try:
        mark = ReplayWatermark.decode(record.value or b"")
    except ValueError:
        return False
    read.mark, read.replaying = mark.time, not mark.end
    return True


def _halves(batch: list[Fetched]) -> tuple[list[Fetched], list[Fetched]]:
    if len(batch) > 1:
        return batch[: len(batch) // 2], batch[len(batch) // 2 :]
    [whole], half = batch, len(batch[0].records) // 2
    middle = whole.records[half].offset
    first = replace(whole, stop=middle, records=whole.records[:half])
    return [first], [replace(whole, start=middle, records=whole.records[half:])]
