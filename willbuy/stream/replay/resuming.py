"""Decide from what the topics hold whether a replay may write to them, and from where."""

import zlib
from collections.abc import Mapping

import msgspec
import polars as pl
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant
from willbuy.stream.kafka.clients import consumer, read_until
from willbuy.stream.replay.marks import MARK_KEY, ReplayWatermark

_AFRESH = (
    "To start afresh, give the replay and its workers a new --topic-prefix, "
    "and no --clicks-topic or --buys-topic."
)


class EventDigest:
    """Identifies a sequence of events, by which an interrupted replay knows its own data.

    It must outlast upgrades. So it takes only the fields that every event has, as plain bytes, and
    does not depend on how the events are cut into frames.
    """

    def __init__(self) -> None:
        self._checksums = [0] * 4

    def update(self, frame: pl.DataFrame) -> None:
        texts = [(frame[name] + "\0").str.join("").item().encode() for name in ("session", "item")]
        numbers = [frame[name].to_numpy().astype("<i8").tobytes() for name in ("ts", "kind")]
        self._checksums = list(map(zlib.crc32, texts + numbers, self._checksums))

    def hexdigest(self) -> str:
        return "".join(f"{checksum:08x}" for checksum in self._checksums)


async def starting_mark(
    settings: Settings, topics: Mapping[str, int], opening: ReplayWatermark
) -> ReplayWatermark:
    """Give `opening`, or the mark at which the same replay was interrupted, or refuse."""
    found = await _last_mark(settings, topics)
    if found is None:
        return opening
    if _is_same_replay(found.replay, opening.replay):
        if found.end:
            raise WillbuyError(f"This data has already been replayed into this stream. {_AFRESH}")
        return found
    if not found.end:
        raise WillbuyError(
            "A replay of other data into this stream is running or was interrupted. "
            f"The same command as before resumes it. {_AFRESH}"
        )
    if opening.time < found.time:
        raise WillbuyError(
            f"The data begins at {format_instant(opening.time)}, but this stream's time is already "
            f"{format_instant(found.time)}. {_AFRESH}"
        )
    return opening


def _is_same_replay(found: str, own: str) -> bool:
    """Compare names of the form size-first-last-digest.

    Release 0.1 wrote a digest of 8 digits that cannot be computed again, so there the rest decides.
    """
    summary, _, digest = found.rpartition("-")
    return found == own or (len(digest) == 8 and summary == own.rpartition("-")[0])


async def _last_mark(settings: Settings, topics: Mapping[str, int]) -> ReplayWatermark | None:
    partitions = [TopicPartition(name, at) for name in topics for at in range(topics[name])]
    async with consumer(settings, fetch_max_wait_ms=10) as reader:
        reader.assign(partitions)
        records = await _last_records(reader, partitions)
    return max(
        map(_mark_in, records), key=lambda mark: (mark.time, not mark.end, mark.sent), default=None
    )


def _mark_in(record: ConsumerRecord) -> ReplayWatermark:
    if record.key != MARK_KEY:
        raise WillbuyError(
            f"The topic {record.topic} holds records that no replay wrote, and a replay never "
            f"writes into live traffic. {_AFRESH}"
        )
    try:
        return ReplayWatermark.decode(record.value or b"")
    except msgspec.DecodeError:
        raise WillbuyError(f"Another version of willbuy wrote {record.topic}. {_AFRESH}") from None


async def _last_records(
    reader: AIOKafkaConsumer, partitions: list[TopicPartition]
) -> list[ConsumerRecord]:
    """Give each partition's last committed record, looking ever further back past aborted ones."""
    firsts, ends = await reader.beginning_offsets(partitions), await reader.end_offsets(partitions)
    found, step = {}, 16
    while ends := {
        each: end for each, end in ends.items() if end > firsts[each] and each not in found
    }:
        starts = {each: max(end - step, firsts[each]) for each, end in ends.items()}
        for partition, start in starts.items():
            reader.seek(partition, start)
        async for records in read_until(reader, ends):
            for last in records[-1:]:
                found[TopicPartition(last.topic, last.partition)] = last
        ends, step = starts, step * 16
    return list(found.values())
