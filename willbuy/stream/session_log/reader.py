"""The session log: one partition that puts all of a stream's input in one order."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import CoordinatorLoadInProgressError

from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
from willbuy.stream.kafka.clients import consumer
from willbuy.stream.session_log.manifest import GROUP, LOG, StreamManifest


class Position(msgspec.Struct, frozen=True, order=True):
    """A shard's messages are delivered for the blocks before `offset`, when it was `time`.

    It is the metadata of the offset that the group commits for the shard's click partition.
    """

    offset: int = 0
    time: int = MIN_TIME
    format: Literal[1] = 1


class LogReader:
    def __init__(self, reader: AIOKafkaConsumer, partition: TopicPartition) -> None:
        self._reader, self._partition = reader, partition
        reader.assign([partition])

    def seek(self, offset: int) -> None:
        self._reader.seek(self._partition, offset)

    async def read(self, wait_ms: int) -> list[tuple[int, bytes]]:
        """Give the next blocks with their offsets, or raise `OffsetOutOfRangeError`."""
        fetched = await self._reader.getmany(timeout_ms=wait_ms)
        return [(record.offset, record.value) for record in fetched.get(self._partition, ())]

    @property
    def end(self) -> int:
        """The log's end at the latest read."""
        return self._reader.highwater(self._partition) or 0

    async def bounds(self) -> tuple[int, int]:
        starts = await self._reader.beginning_offsets([self._partition])
        ends = await self._reader.end_offsets([self._partition])
        return starts[self._partition], ends[self._partition]


@asynccontextmanager
async def log_reader(settings: Settings) -> AsyncIterator[LogReader]:
    options = {"auto_offset_reset": "none", "max_partition_fetch_bytes": 2**21}
    async with consumer(settings, fetch_max_wait_ms=500, **options) as reader:
        yield LogReader(reader, TopicPartition(settings.topic(LOG), 0))


async def committed(
    client: AIOKafkaAdminClient, settings: Settings, manifest: StreamManifest
) -> tuple[list[int], list[Position]]:
    """Give what the workers have committed: each source's offset, and each shard's position."""
    found = await client.list_consumer_group_offsets(
        settings.topic(GROUP), partitions=manifest.sources
    )
    if not found.keys() >= set(manifest.sources):  # aiokafka drops the error itself.
        raise CoordinatorLoadInProgressError
    commits = [found[source] for source in manifest.sources]
    positions = []
    for commit in commits[: manifest.shards]:
        stream, _, position = (commit.metadata or "").partition(" ")
        is_ours = stream == manifest.id
        positions.append(msgspec.json.decode(position, type=Position) if is_ours else Position())
    return [commit.offset for commit in commits], positions


def commit_note(manifest: StreamManifest, position: Position) -> str:
    return f"{manifest.id} {msgspec.json.encode(position).decode()}"
