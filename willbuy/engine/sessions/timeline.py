"""Blocks of the session log in, finished visits out.

The visits follow from the log alone: not from which worker reads it, how many blocks it takes at
once, or how often a block was written. That is why nothing is counted twice after a crash.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions import format1
from willbuy.engine.sessions.blocks import Block, Gap
from willbuy.engine.sessions.events import IS_CLICK, NO_EVENTS, Events
from willbuy.engine.sessions.open_sessions import Finished, Sessions
from willbuy.engine.sessions.repeats import RecentEvents
from willbuy.engine.sessions.visits import MAX_DELAY
from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.times import MAX_TIME, MIN_TIME

_GAPS_KEPT = 20


class Totals(msgspec.Struct):
    """The stream's events since it began. Each is accepted, repeated or backfilled."""

    accepted: int = 0
    repeated: int = 0
    backfilled: int = 0
    corrected: int = 0  # accepted, and moved back from the future to their arrival
    late: int = 0  # accepted, and known over a timeout after their time
    stray_context: int = 0  # accepted pages, removals and checkout steps that were in no visit
    gaps: tuple[Gap, ...] = ()  # the latest ones


@dataclass(frozen=True, slots=True)
class AppliedBlock:
    block: Block
    accepted: Events
    backfill: Events  # so old that they go to the history alone
    too_many: Array  # places in the block of the events that their session had no room for


@dataclass(slots=True)
class Timeline:
    """The watermark and the open visits after the blocks before `offset`."""

    offset: int
    watermark: Watermark
    sessions: Sessions
    recent: RecentEvents = field(default_factory=RecentEvents)
    totals: Totals = field(default_factory=Totals)
    checksum: int | None = None  # of the last block, to tell whether a log is still the same one

    def apply(self, offset: int, data: bytes) -> Iterator[Finished | AppliedBlock]:
        """Apply a block. Use each result before asking for the next."""
        block, watermark = Block.decode(data), self.watermark
        header, admitted = block.header, NO_EVENTS
        if not watermark.follows_on([*header.ranges, *header.idle]):  # Its records are read again.
            watermark.skipped_blocks += 1
            self.offset, self.checksum = offset + 1, checksum_of(data)
            return
        read_until = [watermark.sources[each.source].offset for each in header.ranges]
        if len(block.events):
            sizes = [each.events for each in header.ranges]
            places, backfill = self._admit(
                block.events, block.offsets >= np.repeat(read_until, sizes)
            )
            admitted = block.events if len(places) == len(block.events) else block.events[places]
        if block.format == 1:
            format1.keep_old_times(watermark, admitted.rows, header.idle)
        if len(block.events):
            if self.sessions.must_finish(admitted, watermark.time):
                yield self.finish()
            too_many = places[self._add_to_sessions(admitted)]
            yield AppliedBlock(block, admitted, backfill, too_many)
        self._advance_watermark(block)
        self.offset, self.checksum = offset + 1, checksum_of(data)

    def finish(self, until: int = MAX_TIME) -> Finished:
        """Take out the visits that the watermark has passed."""
        finished = self.sessions.finish(min(self.watermark.time, until))
        self.totals.stray_context += finished.stray_context
        if len(finished.visits):
            self.recent.add_starts(finished.visits.spans, self.watermark.time)
        return finished

    def _admit(self, events: Events, is_unread: Array) -> tuple[Array, Events]:
        """Say when each event became known. Give the places of the new ones, and the backfill."""
        rows, watermark = events.rows, self.watermark.time
        rows["known"] = np.maximum(rows["ts"], watermark)
        if (is_corrected := rows["misdated"] != 0).any():  # The intake's clock may be slow.
            rows["ts"][is_corrected] = rows["known"][is_corrected]
        is_backfill = is_unread & (rows["ts"] < watermark - MAX_DELAY)
        places = np.flatnonzero(is_unread & ~is_backfill)
        is_new = self.recent.add(rows if len(places) == len(rows) else rows[places], watermark)
        self.totals.backfilled += int(np.count_nonzero(is_backfill))
        self.totals.repeated += len(places) - int(np.count_nonzero(is_new))
        return places[is_new], events[is_backfill]

    def _add_to_sessions(self, events: Events) -> Array:
        rows, watermark, totals = events.rows, self.watermark, self.totals
        is_click, is_late = IS_CLICK[rows["kind"]], rows["known"] - rows["ts"] > watermark.timeout
        if is_late.any():
            self.recent.avoid_starts(rows, np.flatnonzero(is_late & is_click), watermark.time)
        newest = int(rows["known"].max(initial=MIN_TIME, where=is_click))
        watermark.newest_click = max(watermark.newest_click, newest)
        too_many = self.sessions.add(events)
        totals.accepted += len(events) - len(too_many)
        totals.corrected += int(np.count_nonzero(rows["misdated"]))
        totals.late += int(np.count_nonzero(is_late))
        return too_many

    def _advance_watermark(self, block: Block) -> None:
        header, watermark = block.header, self.watermark
        is_new = all(each.stop > watermark.sources[each.source].offset for each in header.ranges)
        if header.gaps and is_new and all(c.after == watermark.changes for c in header.changes):
            self.totals.gaps = (*self.totals.gaps, *header.gaps)[-_GAPS_KEPT:]
        for entries in (header.ranges, header.idle, header.changes):
            if entries:
                watermark.apply(entries)


def checksum_of(block: bytes) -> int:
    return zlib.crc32(block)
