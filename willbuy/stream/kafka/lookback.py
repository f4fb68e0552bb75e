"""Read a topic from a time in the past up to its present end."""

from collections.abc import AsyncIterator

from aiokafka import ConsumerRecord, TopicPartition

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import admin, consumer, read_until
from willbuy.stream.kafka.topics import partition_counts


async def records_since(
    settings: Settings, name: str, sent_since: int
) -> AsyncIterator[list[ConsumerRecord]]:
    """Give each partition's records from the first whose timestamp is `sent_since` or later."""
    topic = settings.topic(name)
    async with admin(settings) as client:
        count = (await partition_counts(client)).get(topic, 0)
    if not (partitions := [TopicPartition(topic, number) for number in range(count)]):
        raise WillbuyError(f"There is no topic {topic}. A worker creates it; check --topic-prefix.")
    async with consumer(settings, fetch_max_wait_ms=20) as reader:
        reader.assign(partitions)
        ends = await reader.end_offsets(partitions)
        starts = await reader.offsets_for_times(dict.fromkeys(partitions, max(sent_since, 0)))
        for partition, found in starts.items():
            reader.seek(partition, found.offset if found else ends[partition])
        async for records in read_until(reader, ends):
            yield records
