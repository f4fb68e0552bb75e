"""The ceiling: bare aiokafka, which only reads and decodes. It publishes 0, then its count."""

import asyncio
import gc

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.peers.job import MARK_KEY, ReplayWatermark, arguments, decode

job = arguments()


async def read() -> None:
    async with (
        AIOKafkaConsumer(
            bootstrap_servers=job.brokers,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=10,
        ) as consumer,
        AIOKafkaProducer(bootstrap_servers=job.brokers) as producer,
    ):
        topics = (job.clicks, job.buys)
        unread = {TopicPartition(topic, at) for topic in topics for at in range(job.partitions)}
        await producer.send_and_wait(job.output, b'{"id":"0"}')
        consumer.assign(unread.copy())
        count = 0
        while unread:
            for partition, records in (await consumer.getmany(timeout_ms=100)).items():
                count += len([decode(each.value) for each in records if each.key != MARK_KEY])
                if records[-1].key == MARK_KEY and ReplayWatermark.decode(records[-1].value).end:
                    unread.remove(partition)
        await producer.send_and_wait(job.output, b'{"id":"%d"}' % count)
        await asyncio.Future()  # Until the benchmark has measured this process, and ends it.


gc.set_threshold(100_000)
uvloop.run(read())
