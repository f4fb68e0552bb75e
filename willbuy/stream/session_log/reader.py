"""Read the session log: one partition that puts all of a stream's input in one order."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeAlias

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from willbuy.engine.sessions.timeline import checksum_of
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import consumer, retrying
from willbuy.stream.kafka.topic_state import Offsets, partition_offsets
from willbuy.stream.session_log.manifest import LOG_TOPIC

Blocks: TypeAlias = list[tuple[int, bytes]]
"""Encoded blocks, each after its offset in the session log."""


class LogReader:
    def __init__(
        self, settings: Settings, reader: AIOKafkaConsumer, client: AIOKafkaAdminClient
    ) -> None:
        self._settings, self._reader, self._admin = settings, reader, client
        self._partition = TopicPartition(settings.topic(LOG_TOPIC), 0)
        reader.assign([self._partition])

    def seek(self, offset: int) -> None:
        self._reader.seek(self._partition, offset)

    async def read(self, wait_ms: int) -> Blocks:
        """Give the next blocks, or raise `OffsetOutOfRangeError`."""
        fetched = await self._reader.getmany(timeout_ms=wait_ms)
        return [(record.offset, record.value) for record in fetched.get(self._partition, ())]

    @property
    def end(self) -> int:
        """The log's end at the latest read."""
        return self._reader.highwater(self._partition) or 0

    async def bounds(self) -> Offsets:
        return await partition_offsets(self._admin, self._partition)

    async def checksum_before(self, offset: int) -> int | None:
        """Give the checksum of the block before an offset, or None if the log has no such block."""

        async def fetch() -> int | None:
            bounds = await self.bounds()
            if not bounds.start < offset <= bounds.end:
                return None
            async with consumer(self._settings, fetch_max_wait_ms=10) as reader:
                reader.assign([self._partition])
                reader.seek(self._partition, offset - 1)
                record = await reader.getone()
            return checksum_of(record.value) if record.offset == offset - 1 else None

        return await retrying(fetch)

    async def has_lost(self, offset: int, checksum: int | None) -> bool:
        """Tell whether this is no longer the log that was read up to `offset`.

        A log that was restored from an older copy grows again, with other blocks at old offsets.
        """
        if offset > (await self.bounds()).end:
            return True
        return checksum is not None and await self.checksum_before(offset) not in (checksum, None)


@asynccontextmanager
async def log_reader(settings: Settings, client: AIOKafkaAdminClient) -> AsyncIterator[LogReader]:
    options = {"auto_offset_reset": "none", "max_partition_fetch_bytes": 2**21}
    async with consumer(settings, fetch_max_wait_ms=500, **options) as reader:
        yield LogReader(settings, reader, client)
