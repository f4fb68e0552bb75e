"""Merge a stream's visits with the history's, so that each known visit is counted once.

Two copies of a visit are *twins*: the same session, overlapping in time. They need not be equal,
since an export may have coarser timestamps or start in the middle of a visit. The history's copy
is the one counted, and not before both have ended, so that no visit sees its own buys.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from willbuy.engine.events import select
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix
from willbuy.engine.sessions import Finished, Sessions
from willbuy.engine.visits import LONGEST, SPAN, Visits, ranges
from willbuy.schemas.times import DAWN, MINUTE

_RECENT_VISITS = 500_000


class Past(Protocol):
    """The history, by the time of last clicks."""

    timeout: int

    def windows(self, since: int, until: int) -> list[tuple[int, int]]: ...
    def between(self, since: int, until: int) -> Visits: ...
    def pieces(self, since: int, until: int) -> Iterator[Visits]: ...


@dataclass(frozen=True, slots=True)
class Merged:
    """A stretch of time: the stream's visits that end in it, and all that is counted in it."""

    visits: Visits
    in_history: Array
    counted: Visits
    counted_at: Array


def merge(past: Past, since: int, finished: Finished, sessions: Sessions) -> Iterator[Merged]:
    """Merge what ends from `since` to `finished.time`. `sessions` holds what is open then."""
    timeout, spans = past.timeout, finished.visits.spans
    for window in past.windows(since - timeout, finished.time - timeout):
        start, stop = np.searchsorted(spans["last"], window)
        visits = finished.visits[start:stop]
        in_history, batches, times = np.zeros(len(visits), bool), [], []
        for held, ours, theirs in twins_in(past, visits):
            in_history[ours] = True
            has_waited = visits.spans["last"][ours] >= held.spans["last"][theirs]
            batches.append(held[theirs[has_waited]])
            times.append(visits.spans["last"][ours[has_waited]])
        if len(due := past.between(*window)):
            still_open = sessions.visits(np.unique(due.spans["session"])).spans
            ahead = np.concatenate([spans[start:], still_open], dtype=SPAN)
            ours, theirs = twins(ahead, due.spans, timeout)
            waits = np.zeros(len(due), bool)
            waits[theirs[ahead["last"][ours] >= due.spans["last"][theirs]]] = True
            batches.append(due[~waits])
            times.append(batches[-1].spans["last"])
        counted = visits[visits.spans["labelled"] & ~in_history]
        at = np.concatenate([counted.spans["last"], *times])
        if batches:
            counted = Visits.concat([counted, *batches])
            order = np.lexsort((counted.spans["first"], counted.spans["session"], at))
            counted, at = counted[order], at[order]
        yield Merged(visits, in_history, counted, at + timeout)


class Recent:
    """The stream's latest visits: enough to tell that new history holds nothing uncounted."""

    def __init__(self, since: int) -> None:
        self._since = since  # all visits that ended from then on are here
        self._batches: deque[tuple[Array, Array]] = deque()
        self._size = 0

    def add(self, visits: Visits, timeout: int) -> None:
        if len(visits := visits[visits.spans["labelled"]]):
            self._batches.append((visits.spans, _digests(visits.spans, visits.events.rows)))
            self._size += len(visits) + 10
        while self._size > _RECENT_VISITS:
            spans, _ = self._batches.popleft()
            self._size, self._since = self._size - len(spans) - 10, spans["last"][-1] + timeout + 1

    def cover(self, past: Past, time: int) -> bool:
        """Tell whether the counts at `time` are the same with and without these visits."""
        timeout, batches = (
            past.timeout,
            [(np.empty(0, SPAN), np.empty(0, np.int64)), *self._batches],
        )
        spans = np.concatenate([spans for spans, _ in batches], dtype=SPAN)
        digests = np.concatenate([digests for _, digests in batches])
        for visits in past.pieces(DAWN, time + LONGEST):
            has_ended = visits.spans["last"] + timeout < time
            ended, others = select(visits.spans, has_ended), select(visits.spans, ~has_ended)
            if (
                not np.isin(_digests(ended, visits.events.rows), digests).all()
                or (others["first"] + timeout - _slack(timeout) < self._since).any()
                or len(twins(spans, others, timeout)[0])
            ):
                return False
        return True


@kernel
def _digests(spans: Array, rows: Array) -> Array:
    digests = spans["session"].copy()
    for at in range(len(spans)):
        for row in rows[spans[at].start : spans[at].stop]:
            digests[at] = mix(mix(digests[at] + row.ts * 4 + row.kind) + row.item) + row.category
    return digests


def held_by(past: Past, visits: Visits) -> Array:
    """Mark the visits that have a twin in the history."""
    is_held = np.zeros(len(visits), bool)
    for _, ours, _ in twins_in(past, visits):
        is_held[ours] = True
    return is_held


def twins_in(past: Past, visits: Visits) -> Iterator[tuple[Visits, Array, Array]]:
    """Give pieces of the history, each with the places of twins in `visits` and in the piece."""
    if len(visits):
        slack, spans = _slack(past.timeout), visits.spans
        since, until = spans["first"].min() - slack, spans["last"].max() + slack + LONGEST
        for piece in past.pieces(since, until):
            yield piece, *twins(spans, piece.spans, past.timeout)


def twins(ours: Array, theirs: Array, timeout: int) -> tuple[Array, Array]:
    """Pair the spans that are copies of one visit."""
    slack = _slack(timeout)
    near = np.flatnonzero(theirs["first"] <= ours["last"].max(initial=0) + slack)
    order = np.argsort(ours["session"])
    keys, wanted = ours["session"][order], theirs["session"][near]
    starts, stops = keys.searchsorted(wanted), keys.searchsorted(wanted, "right")
    left, right = order[ranges(starts, stops)], np.repeat(near, stops - starts)
    one, two = select(ours, left), select(theirs, right)
    overlap = (one["first"] <= two["last"] + slack) & (two["first"] <= one["last"] + slack)
    # A visit that was cut at its longest touches the next one, which is no copy of it.
    overlap &= np.abs(one["first"] - two["first"]) < LONGEST
    return left[overlap], right[overlap]


def _slack(timeout: int) -> int:
    """Say how much coarser a copy's timestamps may be."""
    return min(MINUTE, timeout // 2)
