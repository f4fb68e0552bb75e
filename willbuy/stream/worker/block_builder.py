"""Turn the records that an intake has fetched into a block of the session log."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import msgspec
import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.blocks import Block, BlockHeader
from willbuy.engine.sessions.watermark import OffsetRange
from willbuy.ingest.decoding import Decoded, Decoder
from willbuy.schemas.events import BUY, MAX_AHEAD
from willbuy.schemas.messages import Reject
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import Record
from willbuy.stream.kafka.faust_adapter import Fetched
from willbuy.stream.replay.marks import MARK_KEY, ReplayWatermark
from willbuy.stream.worker import rejects
from willbuy.stream.worker.event_time import Evidence, correct_future, time_reached


@dataclass(frozen=True, slots=True)
class Built:
    block: Block
    rejects: list[Reject]
    decoded: Decoded


class BlockBuilder:
    def __init__(self, settings: Settings) -> None:
        self.decoder = Decoder(settings)
        self._clicks_topic, self._timeout = settings.topic("clicks"), settings.timeout_ms
        self._evidence = Evidence(self._timeout)

    def build(self, batch: list[Fetched], sources: list[int], now: int, *, is_first: bool) -> Built:
        """`batch` has the clicks topic's partitions first, and `now` is the records' arrival.

        `is_first` says that no click of the stream has shown its time yet.
        """
        ranges = [
            OffsetRange(at, each.start, each.stop) for at, each in zip(sources, batch, strict=True)
        ]
        records: list[Record] = []
        bounds = [0]
        for fetched, read in zip(batch, ranges, strict=True):
            records += self._without_marks(fetched.records, read, now)
            bounds.append(len(records))
        on_clicks = sum(each.partition.topic == self._clicks_topic for each in batch)
        values = [record.value for record in records]
        decoded = self.decoder.decode_both(values[: bounds[on_clicks]], values[bounds[on_clicks] :])
        rows, places = decoded.events.rows, decoded.records
        correct_future(rows, now)
        times, sent = rows["ts"], _column(records, "timestamp")[places]
        is_evidence = self._evidence(rows, now, is_first=is_first)
        is_click_evidence = is_evidence & (rows["kind"] != BUY)

        def reached(own: slice, counted: Array) -> int:
            return time_reached(times[own][counted[own]], sent[own][counted[own]], now)

        edges = pairwise(places.searchsorted(bounds).tolist())
        for number, (read, (start, stop)) in enumerate(zip(ranges, edges, strict=True)):
            if stop > start:
                read.events, read.sent = stop - start, min(int(sent[start:stop].max()), now)
                read.reached = read.clicked = reached(slice(start, stop), is_click_evidence)
                if number >= on_clicks:  # A buys topic's own time shows how far it has been read.
                    read.reached = reached(slice(start, stop), is_evidence)
        offsets = _column(records, "offset")
        _note_passed_over(ranges, bounds, offsets, places)
        block = Block(BlockHeader(ranges), decoded.events, offsets[places])
        refused = [
            rejects.of_record(batch[bisect_right(bounds, at) - 1].partition, records[at], *why)
            for at, *why in decoded.rejects
        ]
        return Built(block, refused, decoded)

    def _without_marks(self, records: list[Record], read: OffsetRange, now: int) -> list[Record]:
        """Note a replay's last mark. What only looks like a mark stays, to be rejected."""

        def is_mark(record: Record) -> bool:
            try:
                mark = ReplayWatermark.decode(record.value or b"")
            except ValueError:
                return False
            read.mark = min(mark.time, now + MAX_AHEAD + self._timeout + 1)
            read.replaying = not mark.end
            return True

        others = [each for each in records if each.key != MARK_KEY or not is_mark(each)]
        if records:
            read.ends_unmarked = bool(others) and others[-1] is records[-1]
        return others


def in_pieces(block: Block, room: int) -> Iterator[bytes]:
    """Spread one record's events over blocks. Only the last moves the partition's offset."""
    [read] = block.header.ranges
    unmoved = OffsetRange(read.source, read.start, read.start)

    def pieces(start: int, stop: int) -> Iterator[bytes]:
        own = msgspec.structs.replace(read if stop == read.events else unmoved, events=stop - start)
        data = Block(
            BlockHeader([own]), block.events[start:stop], block.offsets[start:stop]
        ).encode()
        if len(data) <= room or stop - start <= 1:
            yield data
        else:
            yield from pieces(start, (start + stop) // 2)
            yield from pieces((start + stop) // 2, stop)

    return pieces(0, read.events)


def _note_passed_over(
    ranges: list[OffsetRange], bounds: list[int], offsets: Array, places: Array
) -> None:
    has_no_event = np.bincount(places, minlength=len(offsets)) == 0
    if has_no_event.any():
        for read, (start, stop) in zip(ranges, pairwise(bounds), strict=True):
            read.passed_over = offsets[start:stop][has_no_event[start:stop]].tolist()


def _column(records: list[Record], name: str) -> Array:
    return np.fromiter(map(attrgetter(name), records), np.int64, len(records))
