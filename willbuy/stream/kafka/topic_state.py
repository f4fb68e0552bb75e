"""Ask Kafka which topic a name stands for now, and where its partitions begin and end."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)

from willbuy.stream.kafka.clients import retrying

_EARLIEST, _LATEST = -2, -1


@dataclass(frozen=True, slots=True)
class Offsets:
    start: int
    stable: int  # where the first open transaction begins, or else the end
    end: int


@dataclass(frozen=True, slots=True)
class TopicState:
    id: str  # It changes when the topic is deleted and made anew. Empty before Kafka 2.8.
    partitions: list[Offsets | None]  # None for one whose leader does not answer


def offsets_in(states: Mapping[str, TopicState], partition: TopicPartition) -> Offsets | None:
    partitions = states[partition.topic].partitions if partition.topic in states else []
    return partitions[partition.partition] if partition.partition < len(partitions) else None


async def topic_states(client: AIOKafkaAdminClient, names: list[str]) -> dict[str, TopicState]:
    """Give the state of those of the topics that exist."""
    found = {}
    led: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for topic in (await client._send_request(_Metadata(names))).to_object()["topics"]:
        if topic["error_code"] == errors.TopicAuthorizationFailedError.errno:
            raise errors.TopicAuthorizationFailedError(topic["topic"])
        if not topic["error_code"] and topic["partitions"]:
            blank: list[Offsets | None] = [None] * len(topic["partitions"])
            found[topic["topic"]] = TopicState(topic.get("id", ""), blank)
            for each in topic["partitions"]:
                led[each["leader"]][topic["topic"]].append(each["partition"])

    async def fill(leader: int) -> None:
        if client._client.cluster.broker_metadata(leader) is None:
            await client._client.force_metadata_update()
        try:
            asked = ((_EARLIEST, 0), (_LATEST, 1), (_LATEST, 0))
            answers = [await _offsets(client, leader, led[leader], *each) for each in asked]
        except errors.KafkaError as error:
            if not error.retriable:
                raise
            return
        for topic, number in set.intersection(*map(set, answers)):
            found[topic].partitions[number] = Offsets(*(each[topic, number] for each in answers))

    await asyncio.gather(*(fill(leader) for leader in led if leader >= 0))
    return found


async def partition_offsets(client: AIOKafkaAdminClient, partition: TopicPartition) -> Offsets:
    """Give one partition's offsets, waiting for its leader if need be."""

    async def ask() -> Offsets:
        if not (offsets := offsets_in(await topic_states(client, [partition.topic]), partition)):
            raise errors.LeaderNotAvailableError(partition.topic)
        return offsets

    return await retrying(ask)


async def _offsets(
    client: AIOKafkaAdminClient, leader: int, topics: dict[str, list[int]], at: int, isolation: int
) -> dict[tuple[str, int], int]:
    wanted = [(topic, [(number, at) for number in numbers]) for topic, numbers in topics.items()]
    response = await client._send_request(OffsetRequest(-1, isolation, wanted), leader)
    return {
        (topic, number): offset
        for topic, partitions in response.topics
        for number, error, _, offset in partitions
        if not error
    }


# aiokafka stops at version 5 of Kafka's Metadata request, and topic ids came with version 10.


class _Uuid:
    @classmethod
    def encode(cls, value: str) -> bytes:
        return bytes.fromhex(value)

    @classmethod
    def decode(cls, data: BytesIO) -> str:
        return data.read(16).hex()


_TEXT, _NUMBERS, _TAGS = CompactString("utf-8"), CompactArray(Int32), ("tags", TaggedFields)


class _MetadataResponse10(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    _BROKER = (("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)
    _PARTITION = (
        *(("error_code", Int16), ("partition", Int32), ("leader", Int32), ("epoch", Int32)),
        *(("replicas", _NUMBERS), ("isr", _NUMBERS), ("offline", _NUMBERS), _TAGS),
    )
    _TOPIC = (
        *(("error_code", Int16), ("topic", _TEXT), ("id", _Uuid), ("is_internal", Boolean)),
        *(("partitions", CompactArray(*_PARTITION)), ("operations", Int32), _TAGS),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(*_BROKER)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", CompactArray(*_TOPIC)),
        ("operations", Int32),
        _TAGS,
    )


class _MetadataRequest10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _MetadataResponse10
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("name", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
        _TAGS,
    )


class _Metadata(Request[MetadataRequest_v4 | _MetadataRequest10]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def build(self, version: Any) -> Any:
        if version is MetadataRequest_v4:
            return version(self._names, False)
        return version([("00" * 16, name, {}) for name in self._names], False, False, False, {})
