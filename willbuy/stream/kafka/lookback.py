"""Read a topic from a time in the past up to its present end."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import admin, consumer, read_until
from willbuy.stream.kafka.topics import partition_counts


async def records_since(
    settings: Settings, name: str, sent_since: int
) -> AsyncIterator[list[ConsumerRecord]]:
    """Give each partition's records from the first whose timestamp is `sent_since` or later."""
    async with _reader(settings, name) as reader:
        ends = await reader.end_offsets(list(reader.assignment()))
        for partition, start in (await _starts(reader, ends, sent_since)).items():
            reader.seek(partition, start)
        async for records in read_until(reader, ends):
            yield records


async def reaches_back(settings: Settings, name: str, sent_since: int) -> bool:
    """Tell whether a topic surely holds all its records since a time.

    It does if each partition has lost nothing, or still has an older record.
    """
    async with _reader(settings, name) as reader:
        firsts = await reader.beginning_offsets(list(reader.assignment()))
        starts = await _starts(reader, await reader.end_offsets(list(firsts)), sent_since)
    return all(first == 0 or first < starts[partition] for partition, first in firsts.items())


@asynccontextmanager
async def _reader(settings: Settings, name: str) -> AsyncIterator[AIOKafkaConsumer]:
    topic = settings.topic(name)
    async with admin(settings) as client:
        count = (await partition_counts(client)).get(topic)
    if not count:
        raise WillbuyError(f"There is no topic {topic}. A worker creates it; check --topic-prefix.")
    async with consumer(settings, fetch_max_wait_ms=20) as reader:
        reader.assign([TopicPartition(topic, number) for number in range(count)])
        yield reader


async def _starts(
    reader: AIOKafkaConsumer, ends: dict[TopicPartition, int], sent_since: int
) -> dict[TopicPartition, int]:
    found = await reader.offsets_for_times(dict.fromkeys(ends, max(sent_since, 0)))
    return {each: start.offset if start else ends[each] for each, start in found.items()}
