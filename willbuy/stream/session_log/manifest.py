"""A stream's topics, and the record that ties its workers to one home and one set of rules."""

import uuid
from functools import cached_property

from aiokafka import AIOKafkaConsumer, TopicPartition

from willbuy.engine.sessions.watermark import Clock, Source
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import parse_instant
from willbuy.storage import home
from willbuy.stream.kafka.clients import admin, consumer, producer
from willbuy.stream.kafka.topics import Topic, ensure_topics, partition_counts

LOG, MANIFEST_TOPIC, GROUP = "willbuy-log", "willbuy-stream", "willbuy"
AFRESH = "To start afresh, stop the workers and run `willbuy reset`, or use another --topic-prefix."

_KEPT = Topic(1, {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"})


class StreamManifest(home.Document, dict=True):
    """The first record of the MANIFEST_TOPIC topic. Any later one lost a race."""

    id: str
    home_id: str
    rules: home.Rules
    starts: dict[str, list[int]]  # for the clicks, then the buys: each partition's first offset

    @cached_property
    def sources(self) -> list[TopicPartition]:
        """The input partitions. Blocks name each by its place here."""
        return [
            TopicPartition(t, p) for t, starts in self.starts.items() for p in range(len(starts))
        ]

    @property
    def shards(self) -> int:
        """Sessions are spread over this many shards: click partition i brings the duty for i."""
        return len(next(iter(self.starts.values())))

    def clock(self) -> Clock:
        offsets = [offset for starts in self.starts.values() for offset in starts]
        return Clock(self.rules.timeout, list(map(Source, offsets)))

    def check_partitions(self, counts: dict[str, int]) -> None:
        for topic, starts in self.starts.items():
            if counts.get(topic) != len(starts):
                raise WillbuyError(
                    f"Topic {topic} had {len(starts)} partitions when this stream began, and has "
                    f"{counts.get(topic, 0)} now. {AFRESH}"
                )

    def check(self, settings: Settings) -> None:
        if self.home_id != home.home_id(settings):
            raise WillbuyError(
                f"This stream belongs to another home than {settings.home_path}. All its workers "
                f"and its retrainer must share one: set WILLBUY_HOME. {AFRESH}"
            )
        self.rules.check(settings, "This stream")
        if list(self.starts) != input_topics(settings):
            raise WillbuyError(f"This stream reads {' and '.join(self.starts)}. {AFRESH}")


def input_topics(settings: Settings) -> list[str]:
    return list(dict.fromkeys(map(settings.topic, ("clicks", "buys"))))


async def ensure_stream(settings: Settings) -> tuple[StreamManifest, dict[str, int]]:
    """Create what is missing of a stream. Give its manifest and its topics' partition counts."""
    names = [*input_topics(settings), *map(settings.topic, ("predictions", "scores", "rejects"))]
    wanted = dict.fromkeys(names, Topic(settings.partitions))
    wanted |= dict.fromkeys(map(settings.topic, (LOG, MANIFEST_TOPIC)), _KEPT)
    counts = await ensure_topics(settings, wanted)
    while not (manifest := await read_manifest(settings)):
        async with consumer(settings) as reader, producer(settings) as writer:
            starts = {
                topic: await _starts(reader, topic, counts[topic], settings.start)
                for topic in input_topics(settings)
            }
            rules, owner = home.Rules.of(settings), home.home_id(settings)
            draft = StreamManifest(id=uuid.uuid4().hex, home_id=owner, rules=rules, starts=starts)
            await writer.send_and_wait(
                settings.topic(MANIFEST_TOPIC), home.encode(draft), partition=0
            )
    manifest.check(settings)
    manifest.check_partitions(counts)
    return manifest, counts


async def read_manifest(settings: Settings) -> StreamManifest | None:
    """Give the stream's manifest, or None if no worker has ever run on it."""
    partition = TopicPartition(settings.topic(MANIFEST_TOPIC), 0)
    async with admin(settings) as client:
        if partition.topic not in await partition_counts(client):
            return None
    async with consumer(settings, fetch_max_wait_ms=20) as reader:
        reader.assign([partition])
        if await reader.end_offsets([partition]) == await reader.beginning_offsets([partition]):
            return None
        return home.decode(
            (await reader.getone()).value, StreamManifest, f"Topic {partition.topic}"
        )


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
