"""The watermark: the time up to which all events are taken to have arrived.

It follows from the blocks of the session log and from nothing else, so all workers agree on it.
"""

import copy
from bisect import bisect_left
from collections.abc import Iterable

import msgspec

from willbuy.schemas.times import MIN_TIME


class OffsetRange(msgspec.Struct, array_like=True, gc=False):
    """What an intake found in the records start:stop of an input partition."""

    source: int  # the partition's place in `Watermark.sources`
    start: int
    stop: int
    events: int = 0
    reached: int = MIN_TIME  # the event time that the partition has come to
    clicked: int = MIN_TIME  # the same, going only by events other than buys
    sent: int = MIN_TIME  # the newest record's timestamp, which serves only to measure latency
    mark: int | None = None  # the last `ReplayWatermark` among the records
    replaying: bool = False  # whether that replay goes on
    ends_unmarked: bool | None = None  # whether the last record is no mark; None if there is none
    passed_over: list[int] = []  # the offsets of the records that were rejected or ignored


class Idle(msgspec.Struct, array_like=True, gc=False):
    """A partition was read to its end at `offset`, and brought nothing newer for a tick."""

    source: int
    offset: int
    until: int  # the watermark that it may follow
    ends_replay: bool = False  # Instead: other records follow a replay that has gone silent.


class TopicChange(msgspec.Struct, array_like=True):
    """Partitions that were added, or that replace others. Of rival changes, the first counts."""

    after: int  # how many changes its writer had seen
    topic_ids: dict[str, str]
    closed: list[int] = []  # sources that are read no further
    opened: list[tuple[str, int, int]] = []  # a topic, a partition, and the offset to begin at


class PartitionProgress(msgspec.Struct):
    """How far an input partition has been read, in offsets and in event time."""

    topic: str
    partition: int
    offset: int
    time: int = MIN_TIME  # It is taken to hold no more events from before this.
    pending_watermark: int = MIN_TIME  # the time that it gets if the next tick finds it still idle
    replaying: bool = False
    ends_unmarked: bool = False
    is_open: bool = True


class Watermark(msgspec.Struct):
    timeout: int
    sources: list[PartitionProgress]
    time: int = MIN_TIME  # the watermark itself: that of the slowest partition. It never goes back.
    reached: int = MIN_TIME  # the event time of the fastest partition, buys aside
    newest_click: int = MIN_TIME  # when the latest click became known
    sent: int = MIN_TIME
    passed_over: int = 0  # how many records were rejected or ignored
    marks: int = 0  # how many ranges have held a replay's mark
    changes: int = 0
    skipped_blocks: int = 0  # those that did not follow on from the blocks before them
    topic_ids: dict[str, str] = {}

    def copy(self) -> "Watermark":
        return msgspec.structs.replace(self, sources=list(map(copy.copy, self.sources)))

    @property
    def idle_limit(self) -> int:
        """Idleness ends every visit and goes no further, so an outage makes no click late."""
        return max(self.newest_click + self.timeout + 1, self.reached)

    def can_move(self, source: PartitionProgress) -> bool:
        """Tell whether being idle could still move a partition's time."""
        return not source.replaying and self.reached > MIN_TIME and source.time < self.idle_limit

    def follows_on(self, entries: Iterable[OffsetRange | Idle]) -> bool:
        """Tell whether entries leave no gap. One does if it was sent again to a restored log."""
        return all(
            entry.source < len(self.sources)
            and (isinstance(entry, Idle) or entry.start <= self.sources[entry.source].offset)
            for entry in entries
        )

    def apply(self, entries: list[OffsetRange] | list[Idle] | list[TopicChange]) -> None:
        """Take what an intake has noted. What was taken before changes nothing."""
        for entry in entries:
            if isinstance(entry, OffsetRange):
                self._read(self.sources[entry.source], entry)
            elif isinstance(entry, Idle):
                self._idle(self.sources[entry.source], entry)
            elif entry.after == self.changes:
                self._change(entry)
        times = (source.time for source in self.sources if source.is_open)
        self.time = max(self.time, min(times, default=MIN_TIME))

    def _read(self, source: PartitionProgress, read: OffsetRange) -> None:
        if read.stop <= source.offset:
            return
        self.passed_over += len(read.passed_over) - bisect_left(read.passed_over, source.offset)
        source.offset = read.stop
        self.reached, self.sent = max(self.reached, read.clicked), max(self.sent, read.sent)
        if read.ends_unmarked is not None:
            source.ends_unmarked = read.ends_unmarked
        if read.mark is not None:
            self.marks += 1
            source.time, source.replaying = max(source.time, read.mark), read.replaying
        if not source.replaying:
            if read.clicked > source.time:
                source.pending_watermark = MIN_TIME
            source.time = max(source.time, read.reached)

    def _idle(self, source: PartitionProgress, idle: Idle) -> None:
        if idle.ends_replay:
            for each in self.sources:
                each.replaying = False
        if idle.offset != source.offset:  # It comes from a worker that has lost the partition.
            return
        # An idle partition follows the others one tick behind. That is the grace for a producer
        # that reaches one partition before another.
        if not source.replaying and self.reached > MIN_TIME:
            source.time = max(source.time, source.pending_watermark)
            source.pending_watermark = min(idle.until, self.idle_limit)

    def _change(self, change: TopicChange) -> None:
        self.changes, self.topic_ids = self.changes + 1, self.topic_ids | change.topic_ids
        for source in change.closed:
            self.sources[source].is_open = self.sources[source].replaying = False
        self.sources += [PartitionProgress(*opened) for opened in change.opened]
