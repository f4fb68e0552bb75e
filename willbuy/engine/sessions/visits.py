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
        ("buys_start", "<i8"),  # `split`, except in a prefix of a visit
        ("stop", "<i8"),  # rows buys_start:stop are its buys up to its end, in order
        ("context_start", "<i8"),  # `stop`, except in a prefix
        ("context_stop", "<i8"),  # its context, from its lead-in to its end, in order
        ("now", "<i8"),  # of an open visit: its latest event that brings a score; else 0
        ("labelled", "?"),
        ("delay", "<i4"),  # the longest that one of its clicks took to become known, in ms
        ("is_ours", "?"),  # It is in the history, and came from the stream that is being read.
    ],
    align=True,
)

Spans: TypeAlias = Array
"""An array of SPAN. A visit's rows lie as [clicks and carts][buys][context].

A prefix shortens each of the three parts, so each has bounds of its own.
"""

_BOUNDS = ("start", "split", "buys_start", "stop", "context_start", "context_stop")
_CLICKS, _BUYS, _CONTEXT = range(3)
_PART = np.where(IS_CLICK, _CLICKS, np.where(IS_CONTEXT, _CONTEXT, _BUYS))


@dataclass(frozen=True, slots=True)
class Visits:
    """Spans of rows, one for each visit. Selecting visits shares the events."""

    spans: Spans
    events: Events

    @classmethod
    def starting_at(cls, starts: Array, events: Events) -> Self:
        """Rebuild labelled visits from their `own_events` and the row where each starts."""
        spans, rows = np.zeros(len(starts), SPAN), events.rows
        spans["start"], spans["context_stop"] = starts, np.append(starts[1:], len(rows))
        is_click = IS_CLICK[rows["kind"]]
        spans["split"] = starts + np.add.reduceat(is_click, starts, dtype=np.int64)
        spans["buys_start"] = spans["split"]
        buys = np.add.reduceat(rows["kind"] == BUY, starts, dtype=np.int64)
        spans["context_start"] = spans["stop"] = spans["split"] + buys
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
        sizes = spans["context_stop"] - spans["start"]
        shift = np.cumsum(sizes) - spans["context_stop"]
        for name in _BOUNDS:
            spans[name] += shift
        return cls(spans, events)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(select(self.spans, which), self.events)

    def in_end_order(self) -> Self:
        """Sort by end, and visits that end together by session key and start."""
        return self[np.lexsort((self.spans["first"], self.spans["session"], self.spans["known"]))]

    @property
    def sizes(self) -> Array:
        """Count each visit's `own_events`."""
        sizes: Array = self.spans["context_stop"] - self.spans["start"]
        return sizes

    def own_events(self) -> Events:
        """Give every visit's clicks, buys and context, visit after visit."""
        return self.events[ranges(self.spans["start"], self.spans["context_stop"])]

    def buys(self) -> Events:
        return self.events[ranges(self.spans["buys_start"], self.spans["stop"])]

    def context(self) -> Events:
        return self.events[ranges(self.spans["context_start"], self.spans["context_stop"])]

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
    # For each event that was cut: the end of its visit, a loose buy's `known`, or the moment
    # after which loose context can be no visit's lead-in.
    due: Array
    is_loose: Array


def cut(events: Events, timeout: int, groups: Array | None = None) -> Cut:
    """Cut events, in any order, into visits. Exact repeats count once.

    Context belongs to the visit that is open at its time, or else to one that begins within a
    timeout after it. A loose buy is made `known` no sooner than the visits before it have ended.
    `groups` saves a sort where each session's rows lie together: it holds their bounds.
    """
    order = np.arange(len(events))
    if groups is None:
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
    """Order by time, then clicks, buys and context, then by item id and other texts, then kind.

    Events that were moved back from the future keep the order of the times that they came with.
    """
    one, two = rows[left], rows[right]
    parts = _PART[one.kind] - _PART[two.kind]
    is_undecided = one.ts == two.ts or parts != 0
    if one.misdated and two.misdated and one.misdated != two.misdated and is_undecided:
        return int(one.misdated - two.misdated)
    if one.ts != two.ts:
        return int(one.ts - two.ts)
    if parts:
        return int(parts)
    for at in range(min(one.text_size, two.text_size)):
        if text[one.text_at + at] != text[two.text_at + at]:
            return 1 if text[one.text_at + at] > text[two.text_at + at] else -1
    if one.origin != two.origin:  # A link row is no repeat of the shop's own `identify`.
        return 1 if one.origin > two.origin else -1
    if one.origin and one.known != two.known:
        return int(one.known - two.known)
    if one.other_clicks != two.other_clicks:
        return 1 if one.other_clicks > two.other_clicks else -1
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
        lead_in = start  # From here on, context is not part of an earlier visit.
        while start < end:
            # Rows start:stop are one visit with all before the next, or all before the first.
            span, is_visit = spans[visits], IS_CLICK[rows[order[start]].kind]
            stop = _outline(span, rows, order, start, end, timeout)
            ends, span.start = span.known + timeout, size
            if is_visit:
                latest_end = max(latest_end, ends)
            next_lead_in = stop
            for part in (_CLICKS, _BUYS, _CONTEXT):
                if part == _BUYS:
                    span.split = span.buys_start = size
                elif part == _CONTEXT:
                    span.stop = span.context_start = size
                for at in range(lead_in if part == _CONTEXT else start, stop):
                    row = rows[order[at]]
                    if _PART[row.kind] != part:
                        continue
                    inside = is_visit and row.ts <= span.last + timeout
                    if part == _BUYS:
                        inside &= row.known <= ends
                        due[order[at]] = ends if inside else max(row.known, latest_end)
                    else:
                        inside &= span.first - row.ts <= timeout
                        due[order[at]] = ends if inside else row.known + timeout
                    is_loose[order[at]] = not inside
                    if part == _CONTEXT and not inside and at >= start:
                        next_lead_in = min(next_lead_in, at)
                    if at > groups[group] and _compare(rows, text, order[at - 1], order[at]) == 0:
                        continue
                    if inside:
                        kept[size] = order[at]
                        size += 1
                    elif part == _BUYS:
                        loose[strays] = order[at]
                        strays += 1
            span.context_stop = size
            visits += is_visit
            start, lead_in = stop, next_lead_in
    return spans[:visits], kept[:size], loose[:strays]


@kernel
def _outline(span: np.record, rows: Rows, order: Array, start: int, end: int, timeout: int) -> int:
    """Fill in the times of the visit that begins at `start`, and give where the next one begins."""
    opener = rows[order[start]]
    span.session, span.first, span.last = opener.session, opener.ts, opener.ts
    span.known, span.delay, span.labelled = opener.known, opener.known - opener.ts, opener.labelled
    for at in range(start + 1, end):
        row = rows[order[at]]
        if IS_CLICK[row.kind]:
            is_over = row.ts - span.last >= timeout or row.ts - opener.ts >= LONGEST
            if is_over or not IS_CLICK[opener.kind]:
                return at
            span.last, span.known = row.ts, max(span.known, row.known)
            span.delay = max(span.delay, row.known - row.ts)
            span.labelled &= row.labelled
    return end
