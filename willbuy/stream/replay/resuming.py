"""Decide from what the topics hold whether a replay may write to them, and from where."""

from collections.abc import Mapping

import msgspec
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


async def starting_mark(
    settings: Settings, topics: Mapping[str, int], opening: ReplayWatermark
) -> ReplayWatermark:
    """Give `opening`, or the mark at which the same replay was interrupted, or refuse."""
    found = await _last_mark(settings, topics)
    if found is None:
        return opening
    if found.replay == opening.replay:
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
