"""Notice input partitions that were added, removed, replaced, or deleted before they were read."""

from collections.abc import Mapping

from willbuy.engine.sessions.blocks import BlockHeader, Gap
from willbuy.engine.sessions.watermark import OffsetRange, TopicChange, Watermark
from willbuy.stream.kafka.topic_state import Offsets, TopicState
from willbuy.stream.session_log.cursor import RESTORED


def topic_changes(
    watermark: Watermark, states: Mapping[str, TopicState], now: int
) -> BlockHeader | None:
    """Compare the topics with a watermark from before Kafka was asked, and say what differs."""
    change, gaps = TopicChange(watermark.changes, {}), []
    for topic, state in states.items():
        if None in state.partitions:
            continue  # It is being made, or a leader is away.
        offsets = list(filter(None, state.partitions))
        read = {
            source.partition: (number, source.offset)
            for number, source in enumerate(watermark.sources)
            if source.is_open and source.topic == topic
        }
        known_id = watermark.topic_ids.get(topic)
        if known_id != state.id:
            change.topic_ids[topic] = state.id
        if known_id not in (None, state.id) or max(read) >= len(offsets):
            replaced, cause = (
                list(read),
                "was restored" if known_id == RESTORED else "was made anew",
            )
        else:
            replaced = [each for each in read if offsets[each].end < read[each][1]]
            cause = "lost its latest records"
        if replaced:
            what = (
                f"Topic {topic} {cause}, and is read from its start. Any unread records are lost."
            )
            gaps.append(Gap(now, what))
        change.closed += [read[each][0] for each in replaced]
        change.opened += [
            (topic, number, each.start if replaced else 0)
            for number, each in enumerate(offsets)
            if number in replaced or number not in read
        ]
    return BlockHeader(changes=[change], gaps=gaps) if change.topic_ids or change.opened else None


def expired(name: str, source: int, offset: int, offsets: Offsets, now: int) -> BlockHeader:
    """Pass over the records from `offset` that Kafka has deleted."""
    lost = offsets.start - offset
    what = f"{lost:,} records of {name} were deleted before they were read, from offset {offset}."
    return BlockHeader([OffsetRange(source, offset, offsets.start)], gaps=[Gap(now, what, lost)])
