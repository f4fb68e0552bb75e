"""How far each shard's messages have been delivered.

It is kept in a compacted topic. A consumer group's offsets would not do: Kafka deletes them after
a week without workers, and with their topic.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import CoordinatorLoadInProgressError

from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
from willbuy.storage import home
from willbuy.stream.kafka.clients import consumer, retrying
from willbuy.stream.kafka.publisher import Publisher
from willbuy.stream.kafka.topic_state import partition_offsets
from willbuy.stream.kafka.topics import partition_counts
from willbuy.stream.session_log.manifest import GROUP, POSITIONS_TOPIC, StreamManifest
from willbuy.stream.session_log.reader import LogReader


class Position(msgspec.Struct, frozen=True, order=True):
    """A shard is delivered for the blocks before `offset`, up to the watermark `time`."""

    offset: int = 0
    time: int = MIN_TIME
    checksum: int = 0  # of the block before `offset`, or 0 if that is not known


class _Stored(home.Document):
    stream: str
    shard: int
    position: Position


class Positions:
    """The furthest position that any worker has written for each shard."""

    def __init__(
        self,
        settings: Settings,
        manifest: StreamManifest,
        client: AIOKafkaAdminClient,
        reader: AIOKafkaConsumer | None,
    ) -> None:
        self._settings, self._manifest = settings, manifest
        self._admin, self._reader = client, reader
        self._partition = TopicPartition(settings.topic(POSITIONS_TOPIC), 0)
        self._known, self._lock = [Position()] * manifest.shards, asyncio.Lock()
        self._lost: set[Position] = set()

    async def read(self) -> list[Position]:
        """Give every shard's position, with all that was written before this call."""
        if self._reader:
            end = (await partition_offsets(self._admin, self._partition)).end
            while await self._reader.position(self._partition) < end:
                await self.read_so_far(wait_ms=100)
        if self._manifest.format == 1 and Position() in self._known:
            await self._read_format_1()
        return list(self._known)

    async def read_checked(self, log: LogReader) -> list[Position]:
        """Give the same, but for positions that were sent again to a Kafka that was restored."""
        assert self._reader
        while True:
            positions = await self.read()
            lost = {p for p in set(positions) if await log.has_lost(p.offset, p.checksum or None)}
            if not lost - self._lost:
                return positions
            self._lost |= lost
            self._known = [Position() if each in lost else each for each in self._known]
            await self._reader.seek_to_beginning(self._partition)

    async def read_so_far(self, wait_ms: int = 0) -> list[Position]:
        """Give the positions that have reached this process. They may be a moment old."""
        assert self._reader
        async with self._lock:
            for record in (await self._reader.getmany(timeout_ms=wait_ms)).get(self._partition, ()):
                stored = home.decode(record.value, _Stored, f"Topic {record.topic}")
                if stored.stream == self._manifest.id:
                    self.note({stored.shard: stored.position})
        return list(self._known)

    async def write(self, publisher: Publisher, positions: Mapping[int, Position]) -> None:
        if new := {shard: each for shard, each in positions.items() if each > self._known[shard]}:
            values = [home.encode(_Stored(self._manifest.id, *each)) for each in new.items()]
            keys = [b"%d" % shard for shard in new]
            await publisher.send(self._partition.topic, keys, values, np.zeros(len(new), int))
            self.note(new)

    def note(self, positions: Mapping[int, Position]) -> None:
        for shard, position in positions.items():
            if position not in self._lost:
                self._known[shard] = max(self._known[shard], position)

    async def _read_format_1(self) -> None:
        """Release 0.1 kept each position in the metadata of the shard's group offset."""
        sources = self._manifest.first_sources[: self._manifest.shards]
        commits = await group_offsets(self._admin, self._settings, sources)
        for shard, source in enumerate(sources):
            stream, _, position = commits[source][1].partition(" ")
            if stream == self._manifest.id:
                self.note({shard: msgspec.json.decode(position, type=Position)})


@asynccontextmanager
async def open_positions(
    settings: Settings, manifest: StreamManifest, client: AIOKafkaAdminClient
) -> AsyncIterator[Positions]:
    topic = settings.topic(POSITIONS_TOPIC)
    if topic not in await partition_counts(client):  # Only workers of release 0.1 have run.
        yield Positions(settings, manifest, client, None)
        return
    async with consumer(settings) as reader:
        reader.assign([TopicPartition(topic, 0)])
        yield Positions(settings, manifest, client, reader)


async def group_offsets(
    client: AIOKafkaAdminClient, settings: Settings, partitions: list[TopicPartition]
) -> dict[TopicPartition, tuple[int, str]]:
    """Give what the workers' group has committed, with its metadata: -1 where it has nothing."""

    async def ask() -> dict[TopicPartition, tuple[int, str]]:
        found = await client.list_consumer_group_offsets(
            settings.topic(GROUP), partitions=partitions
        )
        if not found.keys() >= set(partitions):  # aiokafka drops the error itself.
            raise CoordinatorLoadInProgressError
        return {each: (found[each].offset, found[each].metadata or "") for each in partitions}

    return await retrying(ask)
