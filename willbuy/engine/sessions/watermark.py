"""Event time: a function of what was read from each partition, and of nothing else."""

import copy

import msgspec

from willbuy.engine.kernel import Array
from willbuy.schemas.events import BUY
from willbuy.schemas.times import MIN_TIME


class Read(msgspec.Struct, array_like=True, gc=False):
    """The records start:stop of a source partition, in a few numbers."""

    source: int
    start: int
    stop: int
    events: int = 0
    newest: int = MIN_TIME  # the latest event's time,
    reached: int = MIN_TIME  # and the same, but with no event later than it was sent
    sent: int = MIN_TIME  # when the latest record was sent, by the wall clock
    mark: int | None = None  # the time of a replay's last mark,
    replaying: bool = False  # and whether that replay goes on
    idle_at: int | None = None  # the wall clock, if it was fully read and brought no news


class Source(msgspec.Struct):
    """A partition of the clicks or the buys."""

    offset: int
    time: int = MIN_TIME  # it holds no more events from before this
    replaying: bool = False
    pledge: int = MIN_TIME  # its time, once it is seen idle a second time


class Clock(msgspec.Struct):
    """All events from before `time` have arrived."""

    timeout: int
    sources: list[Source]
    time: int = MIN_TIME
    newest: int = MIN_TIME
    reached: int = MIN_TIME
    sent: int = MIN_TIME

    def copy(self) -> "Clock":
        return msgspec.structs.replace(self, sources=list(map(copy.copy, self.sources)))

    def apply(self, reads: list[Read]) -> None:
        """Take what an intake has read. Reads that were taken before change nothing."""
        for read in reads:
            source = self.sources[read.source]
            if read.stop > source.offset:
                self._take(source, read)
            elif read.idle_at is not None and read.stop == source.offset and not source.replaying:
                self._idle(source, read.idle_at)
        self.time = min(source.time for source in self.sources)

    def can_move(self, source: Source) -> bool:
        """Tell whether being idle could still move a partition's time."""
        return not source.replaying and self.newest > MIN_TIME and source.time < self._limit

    @property
    def _limit(self) -> int:
        """The wall clock ends every visit and goes no further, so a backlog is never late."""
        return self.newest + self.timeout + 1

    def _take(self, source: Source, read: Read) -> None:
        source.offset = read.stop
        self.newest, self.sent = max(self.newest, read.newest), max(self.sent, read.sent)
        self.reached = max(self.reached, read.reached)
        if read.mark is not None:
            source.time, source.replaying = max(source.time, read.mark), read.replaying
        if not source.replaying and read.reached > source.time:
            source.time, source.pledge = read.reached, MIN_TIME

    def _idle(self, source: Source, now: int) -> None:
        # An idle partition follows the others one tick behind. That is the grace for a producer
        # that reaches one partition before another.
        source.time = max(source.time, source.pledge)
        if self.newest > MIN_TIME:
            source.pledge = min(self.reached + max(now - self.sent, 0), self._limit)


def is_late(rows: Array, time: int, timeout: int) -> Array:
    """Find the clicks whose visit would have ended already."""
    return (rows["ts"] + timeout < time) & (rows["kind"] != BUY)  # type: ignore[no-any-return]
