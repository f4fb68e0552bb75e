"""Visits, and the rule that cuts a session's events into them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import IS_CLICK, IS_CONTEXT, NO_EVENTS, Events, Rows, select
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, MIN_TIME

LONGEST = DAY
"""A click this long after a visit's first begins a new visit."""

MAX_DELAY = DAY
"""An event this far behind the watermark still makes a visit. An older one is a backfill."""

SPAN = np.dtype(
    [
        ("session", "<i8"),
        ("first", "<i8"),  # the first click's time
        ("last", "<i8"),  # the last click's
        ("known", "<i8"),  # when its latest click became known; the visit ends one timeout later
        ("start", "<i8"),  # rows start:split are its clicks and carts, in order
        ("split", "<i8"),
        ("stop", "<i8"),  # rows split:stop are its buys up to its end, in order
        ("labelled", "?"),
        ("delay", "<i4"),  # the longest that one of its clicks took to become known, in ms
        ("is_ours", "?"),  # It is in the history, and came from the stream that is being read.
    ],
    align=True,
)

Spans: TypeAlias = Array
"""An array of SPAN."""


@dataclass(frozen=True, slots=True)
class Visits:
    """Spans of rows, one for each visit. Selecting visits shares the events."""

    spans: Spans
    events: Events

    @classmethod
    def starting_at(cls, starts: Array, events: Events) -> Self:
        """Rebuild labelled visits from their `own_events` and the row where each starts."""
        spans, rows = np.zeros(len(starts), SPAN), events.rows
        spans["start"], spans["stop"] = starts, np.append(starts[1:], len(rows))
        is_click = IS_CLICK[rows["kind"]]
        spans["split"] = starts + np.add.reduceat(is_click, starts, dtype=np.int64)
        spans["known"] = np.maximum.reduceat(rows["known"] * is_click, starts)
        spans["delay"] = np.maximum.reduceat((rows["known"] - rows["ts"]) * is_click, starts)
        spans["session"], spans["labelled"] = rows["session"][starts], True
        spans["first"], spans["last"] = rows["ts"][starts], rows["ts"][spans["split"] - 1]
        return cls(spans, events)

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """Join batches, keeping only the events in use."""
        spans = np.concatenate([each.spans for each in batches], dtype=SPAN)
        events = Events.concat([each.own_events() for each in batches])
        sizes = spans["stop"] - spans["start"]
        shift = np.cumsum(sizes) - spans["stop"]
        for name in ("start", "split", "stop"):
            spans[name] += shift
        return cls(spans, events)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(select(self.spans, which), self.events)

    def in_end_order(self) -> Self:
        """Sort by end, and visits that end together by session key and start."""
        return self[np.lexsort((self.spans["first"], self.spans["session"], self.spans["known"]))]

    def own_events(self) -> Events:
        """Give every visit's clicks and buys, visit after visit."""
        return self.events[ranges(self.spans["start"], self.spans["stop"])]

    def buys(self) -> Events:
        return self.events[ranges(self.spans["split"], self.spans["stop"])]

    def sessions(self) -> list[str]:
        return self.events[self.spans["start"]].texts("session")


NO_VISITS = Visits(np.empty(0, SPAN), NO_EVENTS)


def ranges(starts: Array, stops: Array) -> Array:
    """Join `arange(start, stop)` of every pair."""
    sizes = stops - starts
    indices: Array = np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
    return indices


@dataclass(frozen=True, slots=True)
class Cut:
    """Events, sorted into visits."""

    visits: Visits
    loose_buys: Events  # buys before every visit of their session, or after their visit's end
    due: Array  # for each event that was cut, the end of its visit, or a loose buy's `known`
    is_loose: Array


def cut(events: Events, timeout: int, groups: Array | None = None) -> Cut:
    """Cut events, in any order, into visits. Exact repeats count once.

    A loose buy is made `known` no sooner than the visits before it have ended.
    `groups` saves a sort where each session's rows lie together: it holds their bounds.
    """
    order = np.arange(len(events))
    if groups is None:
        events = events[~IS_CONTEXT[events.rows["kind"]]]
        order = np.argsort(events.rows["session"])
        changes = np.flatnonzero(np.diff(events.rows["session"][order])) + 1
        groups = np.concatenate(([0], changes, [len(events)]))
    _sort_sessions(events.rows, events.text, order, groups)
    due, is_loose = np.empty(len(events), np.int64), np.empty(len(events), bool)
    spans, kept, loose = _cut_sessions(
        events.rows, events.text, order, groups, timeout, due, is_loose
    )
    loose_buys = events[loose]
    loose_buys.rows["known"] = due[loose]
    return Cut(Visits(spans, events[kept]), loose_buys, due, is_loose)


@kernel
def _compare(rows: Array, text: Array, left: int, right: int) -> int:
    """Order by time, clicks before buys, then by item id (the sessions are equal), then kind.

    Events that were moved back from the future keep the order of the times that they came with.
    """
    one, two = rows[left], rows[right]
    is_undecided = one.ts == two.ts or (one.kind == BUY) != (two.kind == BUY)
    if one.misdated and two.misdated and one.misdated != two.misdated and is_undecided:
        return int(one.misdated - two.misdated)
    if one.ts != two.ts:
        return int(one.ts - two.ts)
    if (one.kind == BUY) != (two.kind == BUY):
        return 1 if one.kind == BUY else -1
    for at in range(min(one.text_size, two.text_size)):
        if text[one.text_at + at] != text[two.text_at + at]:
            return 1 if text[one.text_at + at] > text[two.text_at + at] else -1
    return int(np.int64(one.kind) - np.int64(two.kind))


@kernel
def _sort_sessions(rows: Array, text: Array, order: Array, groups: Array) -> None:
    """Shell-sort each session: one pass for the usual few sorted rows, and safe for a bot's."""
    for group in range(len(groups) - 1):
        start, stop = groups[group], groups[group + 1]
        gap = 1
        while gap * 9 < stop - start:
            gap = gap * 3 + 1
        while gap:
            for index in range(start + gap, stop):
                row, at = order[index], index
                while at >= start + gap and _compare(rows, text, order[at - gap], row) > 0:
                    order[at] = order[at - gap]
                    at -= gap
                order[at] = row
            gap //= 3


@kernel
def _cut_sessions(
    rows: Rows, text: Array, order: Array, groups: Array, timeout: int, due: Array, is_loose: Array
) -> tuple[Spans, Array, Array]:
    spans = np.zeros(len(rows), SPAN)
    kept, loose = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    visits = size = strays = 0
    for group in range(len(groups) - 1):
        start, end = groups[group], groups[group + 1]
        latest_end = MIN_TIME  # of the session's visits so far
        while start < end:
            # Rows start:stop are one visit with the buys before the next, or one earlier buy.
            opener = rows[order[start]]
            stop, last, is_visit = start + 1, opener.ts, opener.kind != BUY
            known, delay = opener.known, opener.known - opener.ts
            while stop < end:
                row = rows[order[stop]]
                if row.kind != BUY:
                    if not is_visit or row.ts - last >= timeout or row.ts - opener.ts >= LONGEST:
                        break
                    last, known = row.ts, max(known, row.known)
                    delay = max(delay, row.known - row.ts)
                stop += 1
            span = spans[visits]
            span.session, span.first, span.last = opener.session, opener.ts, last
            span.known, span.delay, span.start, span.labelled = known, delay, size, True
            if is_visit:
                latest_end = max(latest_end, known + timeout)
            for buys in (False, True):
                span.split = size
                for at in range(start, stop):
                    row = rows[order[at]]
                    if (row.kind == BUY) != buys:
                        continue
                    inside = is_visit and row.ts <= last + timeout
                    due[order[at]] = known + timeout if inside else max(row.known, latest_end)
                    is_loose[order[at]] = not inside
                    span.labelled &= buys or row.labelled
                    if at > start and _compare(rows, text, order[at - 1], order[at]) == 0:
                        continue
                    if inside:
                        kept[size] = order[at]
                        size += 1
                    else:
                        loose[strays] = order[at]
                        strays += 1
            span.stop = size
            visits += is_visit
            start = stop
    return spans[:visits], kept[:size], loose[:strays]
