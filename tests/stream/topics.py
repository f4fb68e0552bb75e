"""Write to and read from the test broker's topics."""

import asyncio

import numpy as np
from aiokafka import TopicPartition

from willbuy.stream.kafka.clients import admin, consumer, producer, read_until
from willbuy.stream.kafka.sending import batches_of, send_all
from willbuy.stream.kafka.topics import Topic, ensure_topics


async def send(client, topic, keys, values, partitions):
    partitions = np.broadcast_to(partitions, len(values))
    await send_all(client, batches_of(client, topic, keys, values, partitions))


async def cluster_id(settings):
    async with admin(settings) as client:
        return (await client.describe_cluster())["cluster_id"]


def write(settings, name, values, partition=0):
    async def run():
        await ensure_topics(settings, {settings.topic(name): Topic(settings.partitions)})
        async with producer(settings) as client:
            await send(client, settings.topic(name), [b"key"] * len(values), values, partition)

    asyncio.run(run())


def read(settings, name):
    """Give the committed records of each partition."""

    async def run():
        topic = settings.topic(name)
        count = (await ensure_topics(settings, {topic: Topic(settings.partitions)}))[topic]
        partitions = [TopicPartition(topic, number) for number in range(count)]
        records = [[] for _ in partitions]
        async with consumer(settings, fetch_max_wait_ms=10) as reader:
            reader.assign(partitions)
            async for batch in read_until(reader, await reader.end_offsets(partitions)):
                for record in batch:
                    records[record.partition].append(record)
        return records

    return asyncio.run(run())
