"""Read what the workers publish."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import admin, consumer, read_until
from willbuy.stream.kafka.topics import partition_counts

REMEMBERED_IDS = 1_000_000
"""A repeat follows its original by at most the predictions of one checkpoint: far fewer."""


async def tail(
    settings: Settings,
    name: str,
    *,
    follow: bool = True,
    from_end: bool = False,
    on_missing: Callable[[], None] = lambda: None,
) -> AsyncGenerator[list[bytes], None]:
    """Give the messages of predictions, scores or rejects in batches, without repeated predictions.

    The first batch is empty, and comes once the starting point is fixed. With `follow` it never
    ends, and waits for a topic that does not exist yet; without, it stops at the current end.
    Close it with `contextlib.aclosing` to leave early.
    """
    topic = settings.topic(name)
    async with admin(settings) as client:
        if not (count := (await partition_counts(client)).get(topic)):
            if not follow:
                raise WillbuyError(
                    f"There is no topic {topic}. A worker creates it; check --topic-prefix."
                )
            on_missing()
            from_end = False  # All that the topic will hold is new.
            while not (count := (await partition_counts(client)).get(topic)):
                await asyncio.sleep(0.25)
    partitions = [TopicPartition(topic, number) for number in range(count)]
    seen = SeenIds() if name == "predictions" else None
    async with consumer(settings) as reader:
        reader.assign(partitions)
        ends = await reader.end_offsets(partitions)
        if from_end:
            for partition, end in ends.items():
                reader.seek(partition, end)
        yield []
        async for records in _read_on(reader) if follow else read_until(reader, ends):
            values = [record.value for record in records if record.value is not None]
            yield list(filter(seen.is_new, values)) if seen else values


async def _read_on(reader: AIOKafkaConsumer) -> AsyncIterator[list[ConsumerRecord]]:
    while True:
        for records in (await reader.getmany(timeout_ms=1000)).values():
            yield records


class _Identified(msgspec.Struct, gc=False):
    id: str


class SeenIds:
    """The latest prediction ids: at least `size` of them, and at most twice that."""

    def __init__(self, size: int = REMEMBERED_IDS) -> None:
        self._size = size
        self._newer: set[str] = set()
        self._older: set[str] = set()
        self._decode = msgspec.json.Decoder(_Identified).decode

    def is_new(self, message: bytes) -> bool:
        try:
            found = self._decode(message).id
        except (ValueError, RecursionError):
            return True  # Not a prediction: show it rather than hide it.
        if found in self._newer or found in self._older:
            return False
        if len(self._newer) == self._size:
            self._older, self._newer = self._newer, set()
        self._newer.add(found)
        return True
