import asyncio
import socket

import msgspec
import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from tests.stream.topics import cluster_id, send
from willbuy.schemas.errors import WillbuyError
from willbuy.stream.kafka.clients import consumer, producer, read_until
from willbuy.stream.kafka.sending import partitions_of
from willbuy.stream.kafka.topics import Topic, ensure_topics


async def values_in(settings, topic, partition):
    where = TopicPartition(topic, partition)
    async with consumer(settings) as reader:
        reader.assign([where])
        ends = await reader.end_offsets([where])
        return [each.value async for batch in read_until(reader, ends) for each in batch]


@given(st.lists(st.binary(max_size=40)), st.integers(1, 1000))
def test_keys_go_where_java_would_send_them(keys, count):
    every = list(range(count))
    assert partitions_of(keys, count).tolist() == [
        DefaultPartitioner()(key, every, every) for key in keys
    ]


def test_concurrent_bulk_sends_each_keep_their_order(settings):
    topic, size = settings.topic("bulk"), 20_000
    sent = {tag: [b"%s%0200d" % (tag, n) for n in range(size)] for tag in (b"a", b"b", b"c")}

    async def run():
        await ensure_topics(settings, {topic: Topic(2)})
        async with producer(settings) as client:
            await send(client, topic, [], [], np.empty(0, np.int64))
            await asyncio.gather(
                *(send(client, topic, each, each, np.arange(size) % 2) for each in sent.values())
            )
        return await values_in(settings, topic, 1)

    got = asyncio.run(run())
    for tag, values in sent.items():
        assert [each for each in got if each.startswith(tag)] == values[1::2]


def test_a_record_that_the_broker_refuses_raises(settings):
    async def run():
        await ensure_topics(settings, {settings.topic("big"): Topic(1)})
        async with producer(settings) as client:
            await send(client, settings.topic("big"), [b"k"], [bytes(2**21)], 0)

    with pytest.raises(WillbuyError, match="TooLarge"):
        asyncio.run(run())


def test_aborted_records_are_not_read(settings):
    topic = settings.topic("tx")

    async def run():
        await ensure_topics(settings, {topic: Topic(1)})
        async with producer(settings, transactional_id=topic) as client:
            await client.begin_transaction()
            await send(client, topic, [b"k"], [b"aborted"], 0)
            await client.abort_transaction()
            async with client.transaction():
                await send(client, topic, [b"k"], [b"kept"], 0)
        while not (values := await values_in(settings, topic, 0)):
            await asyncio.sleep(0.05)
        return values

    assert asyncio.run(run()) == [b"kept"]


def test_a_consumer_closes_at_any_point_of_its_first_fetch(settings):
    where = TopicPartition(settings.topic("brief"), 0)

    async def run():
        await ensure_topics(settings, {where.topic: Topic(1)})
        for turns in range(12):
            async with consumer(settings) as reader:
                reader.assign([where])
                for _ in range(turns):
                    await asyncio.sleep(0)
        return await cluster_id(settings)

    assert asyncio.run(run())


def test_racing_workers_agree_on_topics_and_take_existing_ones_as_they_are(settings):
    old, new = settings.topic("old"), settings.topic("new")
    wanted = {old: Topic(5), new: Topic(3, {"cleanup.policy": "compact"})}

    async def run():
        await ensure_topics(settings, {old: Topic(2)})
        return await asyncio.gather(*(ensure_topics(settings, wanted) for _ in range(4)))

    assert asyncio.run(run()) == [{old: 2, new: 3}] * 4


def test_an_unreachable_broker_is_named_with_the_remedy(settings):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(WillbuyError, match=f"Cannot reach Kafka at {address}.*willbuy broker"):
            asyncio.run(cluster_id(msgspec.structs.replace(settings, brokers=address)))


@pytest.mark.parametrize("brokers", ["", "127.0.0.1:port", "127.0.0.1:99999"])
def test_a_malformed_broker_list_is_refused(settings, brokers):
    with pytest.raises(WillbuyError, match="WILLBUY_BROKERS must be a list"):
        asyncio.run(cluster_id(msgspec.structs.replace(settings, brokers=brokers)))
