"""Read the newest records of the input topics, in no consumer group."""

from typing import Literal, NamedTuple

from aiokafka import ConsumerRecord, TopicPartition

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import admin, consumer, read_until
from willbuy.stream.kafka.topics import partition_counts


class PartitionSample(NamedTuple):
    role: Literal["clicks", "buys"]
    partition: TopicPartition
    records: list[ConsumerRecord]
    is_whole: bool


async def sample_inputs(settings: Settings, size: int) -> list[PartitionSample]:
    """Give up to about `size` records of each topic."""
    roles: dict[str, Literal["clicks", "buys"]]
    roles = {settings.topic("buys"): "buys", settings.topic("clicks"): "clicks"}
    async with admin(settings) as client:
        counts = await partition_counts(client)
    if not counts.get(settings.topic("clicks")):
        raise WillbuyError(
            f"There is no topic {settings.topic('clicks')}. Set --clicks-topic, or give files."
        )
    partitions = [
        TopicPartition(topic, at) for topic in roles for at in range(counts.get(topic, 0))
    ]
    async with consumer(settings) as reader:
        reader.assign(partitions)
        starts, ends = (
            await reader.beginning_offsets(partitions),
            await reader.end_offsets(partitions),
        )
        samples = {}
        for each in partitions:
            start = max(starts[each], ends[each] - max(size // counts[each.topic], 1))
            reader.seek(each, start)
            samples[each] = PartitionSample(roles[each.topic], each, [], start == starts[each])
        async for records in read_until(reader, ends):
            for record in records:
                samples[TopicPartition(record.topic, record.partition)].records.append(record)
    return list(samples.values())
