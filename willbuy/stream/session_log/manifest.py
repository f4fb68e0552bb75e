"""A stream's topics, and the record that ties its workers to one home and one set of rules."""

import uuid
from dataclasses import dataclass
from functools import partial

import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from willbuy.engine.sessions.watermark import PartitionProgress, Watermark
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import parse_instant
from willbuy.storage import home
from willbuy.stream.kafka.clients import admin, consumer, retrying
from willbuy.stream.kafka.publisher import MIN_RECORD_BYTES, Publisher
from willbuy.stream.kafka.topic_config import require, topic_configs
from willbuy.stream.kafka.topic_state import partition_offsets
from willbuy.stream.kafka.topics import Topic, ensure_topics, partition_counts

LOG_TOPIC, MANIFEST_TOPIC, POSITIONS_TOPIC = "willbuy-log", "willbuy-stream", "willbuy-positions"
GROUP = "willbuy"
AFRESH = "To start afresh, stop the workers and run `willbuy reset`, or use another --topic-prefix."

_KEPT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
INTERNAL_TOPICS = {
    LOG_TOPIC: _KEPT,
    MANIFEST_TOPIC: _KEPT,
    POSITIONS_TOPIC: {"cleanup.policy": "compact", "segment.ms": "3600000"},
}
"""The settings that each of them needs. The session log comes first, for `reset`."""


class StreamManifest(home.Document):
    """The first record of MANIFEST_TOPIC. Any later one lost a race, and means nothing."""

    id: str
    home_id: str
    rules: home.Rules
    starts: dict[str, list[int]]  # for the clicks, then the buys: each partition's first offset

    @property
    def first_sources(self) -> list[TopicPartition]:
        """The input partitions that the stream began with. The session log notes any change."""
        return [TopicPartition(*each[:2]) for each in self._first_offsets()]

    @property
    def shards(self) -> int:
        """Sessions are spread over as many shards as the clicks topic had partitions at first."""
        return len(next(iter(self.starts.values())))

    def first_watermark(self) -> Watermark:
        sources = [PartitionProgress(*each) for each in self._first_offsets()]
        return Watermark(self.rules.timeout, sources)

    def check(self, settings: Settings) -> None:
        if self.home_id != home.home_id(settings):
            raise WillbuyError(
                f"This stream belongs to another home than {settings.home_path}. All its workers "
                f"and its retrainer must share one: set WILLBUY_HOME. {AFRESH}"
            )
        self.rules.check(settings, "This stream")
        if list(self.starts) != input_topics(settings):
            raise WillbuyError(f"This stream reads {' and '.join(self.starts)}. {AFRESH}")

    def _first_offsets(self) -> list[tuple[str, int, int]]:
        return [
            (topic, *each) for topic, starts in self.starts.items() for each in enumerate(starts)
        ]


@dataclass(frozen=True, slots=True)
class Stream:
    manifest: StreamManifest
    size_limits: dict[str, int]  # the `max.message.bytes` of the topics that workers write


def input_topics(settings: Settings) -> list[str]:
    return list(dict.fromkeys(map(settings.topic, ("clicks", "buys"))))


async def ensure_stream(settings: Settings) -> Stream:
    """Create what is missing of a stream, and check what is there."""
    outputs = list(map(settings.topic, ("predictions", "scores", "rejects")))
    internal = {settings.topic(name): config for name, config in INTERNAL_TOPICS.items()}
    wanted = dict.fromkeys([*input_topics(settings), *outputs], Topic(settings.partitions))
    counts = await ensure_topics(settings, wanted | {n: Topic(1, c) for n, c in internal.items()})
    async with admin(settings) as client:
        limits = {}
        for name, config in (await topic_configs(client, [*internal, *outputs])).items():
            await require(client, name, config, internal.get(name, {}))
            if limit := config.values.get("max.message.bytes"):
                limits[name] = _checked_limit(name, int(limit))
        while not (manifest := await read_manifest(settings)):
            await _begin(settings, client, counts)
    manifest.check(settings)
    return Stream(manifest, limits)


async def read_manifest(settings: Settings) -> StreamManifest | None:
    """Give the stream's manifest, or None if no worker has ever run on it."""
    partition = TopicPartition(settings.topic(MANIFEST_TOPIC), 0)
    async with admin(settings) as client:
        if not await holds_records(client, partition.topic):
            return None
    async with consumer(settings, fetch_max_wait_ms=20) as reader:
        reader.assign([partition])
        record = await retrying(reader.getone)
        return home.decode(record.value, StreamManifest, f"Topic {partition.topic}")


async def holds_records(client: AIOKafkaAdminClient, topic: str, *, ever: bool = False) -> bool:
    if topic not in await partition_counts(client):
        return False
    offsets = await partition_offsets(client, TopicPartition(topic, 0))
    return offsets.end > (0 if ever else offsets.start)


def _checked_limit(topic: str, limit: int) -> int:
    if limit < MIN_RECORD_BYTES:
        raise WillbuyError(
            f"Topic {topic} takes records of {limit:,} bytes at most. Raise its max.message.bytes "
            f"to {MIN_RECORD_BYTES:,} or more."
        )
    return limit


async def _begin(settings: Settings, client: AIOKafkaAdminClient, counts: dict[str, int]) -> None:
    if await holds_records(client, settings.topic(LOG_TOPIC), ever=True):
        if await read_manifest(settings):  # Another worker has just begun the stream.
            return
        raise WillbuyError(
            f"Topic {settings.topic(LOG_TOPIC)} holds a stream whose record in "
            f"{settings.topic(MANIFEST_TOPIC)} is gone, so its visits cannot be read. Restore that "
            "topic, or run `willbuy reset --discard` to read the input topics anew."
        )
    async with consumer(settings) as reader, Publisher(settings, {}) as publisher:
        starts = {
            topic: await retrying(partial(_starts, reader, topic, counts[topic], settings.start))
            for topic in input_topics(settings)
        }
        rules, owner = home.Rules.of(settings), home.home_id(settings)
        draft = StreamManifest(id=uuid.uuid4().hex, home_id=owner, rules=rules, starts=starts)
        topic = settings.topic(MANIFEST_TOPIC)
        await publisher.send(topic, [b"stream"], [home.encode(draft)], np.zeros(1, int))


async def _starts(reader: AIOKafkaConsumer, topic: str, count: int, start: str) -> list[int]:
    partitions = [TopicPartition(topic, number) for number in range(count)]
    reader.assign(partitions)
    if start.lower() == "earliest":
        offsets = await reader.beginning_offsets(partitions)
    else:
        offsets = await reader.end_offsets(partitions)
        if start.lower() != "latest":
            hits = await reader.offsets_for_times(dict.fromkeys(partitions, parse_instant(start)))
            offsets |= {partition: hit.offset for partition, hit in hits.items() if hit}
    return [offsets[partition] for partition in partitions]
