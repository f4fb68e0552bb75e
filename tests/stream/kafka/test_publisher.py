import asyncio
import re

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import CoordinatorLoadInProgressError, TopicAuthorizationFailedError

from tests.stream.shop import Shop
from tests.stream.topics import read, send
from willbuy.demo.broker import LocalBroker
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import producer, retrying
from willbuy.stream.kafka.publisher import Publisher, RecordTooLarge
from willbuy.stream.session_log.manifest import ensure_stream


def test_a_producer_goes_on_past_its_largest_sequence_number(settings):
    async def run():
        async with producer(settings) as client:
            client._txn_manager._sequence_numbers[TopicPartition(topic, 0)] = 2**31 - 3
            for _ in range(3):
                await send(client, topic, [b"key"] * 2, [b"value"] * 2, 0)

    topic = Shop(settings, 1, 0).settings.topic("clicks")
    asyncio.run(run())
    assert len(read(settings, "clicks")[0]) == 6


def test_a_size_limit_that_was_not_known_is_learned(settings):
    async def run():
        async with Publisher(settings, {}) as publisher:
            await publisher.send(topic, [b"key"] * 400, [b"x" * 1000] * 400, np.zeros(400, int))
            with pytest.raises(RecordTooLarge, match=r"max\.message\.bytes"):
                await publisher.send(topic, [b"key"], [b"x" * 200_000], np.zeros(1, int))

    Shop(settings, 0, 0).create("scores", 1, {"max.message.bytes": "150000"})
    topic = settings.topic("scores")
    asyncio.run(run())
    assert len(read(settings, "scores")[0]) == 400


def test_what_kafka_calls_retriable_is_tried_again_and_nothing_else():
    async def call():
        raise errors.pop()

    errors = [TopicAuthorizationFailedError(), *[CoordinatorLoadInProgressError()] * 2]
    with pytest.raises(TopicAuthorizationFailedError):
        asyncio.run(retrying(call))


class Member(LocalBroker):
    """A further broker of another one's cluster."""

    def __init__(self, first, number):
        voters = re.search("voters=(.*)", (first.folder / "server.properties").read_text())[1]
        config = {"process.roles": "broker", "node.id": number, "controller.quorum.voters": voters}
        super().__init__(first.folder.with_name(f"kafka-{number}"), config=config)
        self._cluster = re.search(
            "cluster.id=(.*)", (first.folder / "data/meta.properties").read_text()
        )[1]

    def _write_config(self, ports):
        path = super()._write_config(ports)
        path.write_text(re.sub(r",CONTROLLER://\S+", "", path.read_text()))
        return path

    def _format_arguments(self, config):
        return ["format", f"--cluster-id={self._cluster}", f"--config={config.name}"]


@pytest.mark.soak
def test_topics_get_three_copies_where_there_are_three_brokers(tmp_path):
    with LocalBroker(tmp_path / "kafka") as first, Member(first, 2), Member(first, 3):
        settings = Settings(brokers=first.address, home=str(tmp_path / "home"))
        asyncio.run(ensure_stream(settings))
        topics = Shop(settings, 0, 0).admin.list_topics(timeout=60).topics
        assert "willbuy-log" in topics
        assert {len(p.replicas) for each in topics.values() for p in each.partitions.values()} == {
            3
        }
