"""Merge a stream's visits with the history's, so that each known visit is counted once.

Two visits are *duplicates* if they have the same session and overlap in time. They need not be
equal, since an export may have coarser timestamps or start in the middle of a visit. The history's
copy is the one counted, and not before both have ended, so that no visit sees its own buys.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Counted, Period
from willbuy.engine.sessions.events import ROW, Rows, select
from willbuy.engine.sessions.open_sessions import Finished, Sessions
from willbuy.engine.sessions.visits import LONGEST, MAX_DELAY, SPAN, Visits, ranges
from willbuy.schemas.times import MINUTE, SECOND


class Past(Protocol):
    """The history, by the time at which each visit's latest click became known."""

    timeout: int
    holes: tuple[Period, ...]

    def windows(self, since: int, until: int) -> list[Period]: ...
    def between(self, since: int, until: int) -> Visits: ...
    def pieces(self, since: int, until: int) -> Iterator[Visits]: ...
    def late_buys(self, since: int, until: int) -> Rows: ...


@dataclass(frozen=True, slots=True)
class Merged:
    """A stretch of time: the stream's visits that end in it, and all that is counted in it."""

    visits: Visits
    in_history: Array
    counted: Counted
    until: int


def merge(past: Past, since: int, finished: Finished, sessions: Sessions) -> Iterator[Merged]:
    """Merge what ends from `since` to `finished.time`. `sessions` holds what is open then."""
    timeout, spans, buys = past.timeout, finished.visits.spans, finished.loose_buys.rows
    for window in past.windows(since - timeout, finished.time - timeout):
        start, stop = np.searchsorted(spans["known"], window)
        visits = finished.visits[start:stop]
        in_history, batches, times = np.zeros(len(visits), bool), [], []
        # The history's copies that have waited for ours to end.
        for held, ours, theirs in duplicates_in(past, visits):
            in_history[ours] = True
            has_waited = visits.spans["known"][ours] >= held.spans["known"][theirs]
            batches.append(held[theirs[has_waited]])
            times.append(visits.spans["known"][ours[has_waited]])
        # The history's visits that end now, and have no copy here that ends later.
        if len(due := past.between(*window)):
            still_open = sessions.visits(np.unique(due.spans["session"])).spans
            ahead = np.concatenate([spans[start:], still_open], dtype=SPAN)
            ours, theirs = duplicates(ahead, due.spans, timeout)
            waits = np.zeros(len(due), bool)
            waits[theirs[ahead["known"][ours] >= due.spans["known"][theirs]]] = True
            batches.append(due[~waits])
            times.append(batches[-1].spans["known"])
        counted = visits[visits.spans["labelled"] & ~in_history]
        at = np.concatenate([counted.spans["known"], *times])
        if batches:
            counted = Visits.concat([counted, *batches])
            order = np.lexsort((counted.spans["first"], counted.spans["session"], at))
            counted, at = counted[order], at[order]
        first, last = window[0] + timeout, window[1] + timeout
        own_buys = buys.compress((first <= buys["known"]) & (buys["known"] < last))
        late_buys = np.concatenate([own_buys, past.late_buys(first, last)], dtype=ROW)
        to_count = Counted(counted, at + timeout, late_buys).without(past.holes)
        yield Merged(visits, in_history, to_count, last)


def held_by(past: Past, visits: Visits) -> Array:
    """Mark the visits that have a duplicate in the history."""
    is_held = np.zeros(len(visits), bool)
    for _, ours, _ in duplicates_in(past, visits):
        is_held[ours] = True
    return is_held


def duplicates_in(past: Past, visits: Visits) -> Iterator[tuple[Visits, Array, Array]]:
    """Give pieces of the history, each with the duplicates' places in `visits` and in it."""
    if len(visits):
        slack, spans = max_slack(past.timeout), visits.spans
        since, until = spans["first"].min() - slack, spans["last"].max() + slack + LONGEST
        for piece in past.pieces(since, until + MAX_DELAY):
            yield piece, *duplicates(spans, piece.spans, past.timeout)


def duplicates(ours: Array, theirs: Array, timeout: int) -> tuple[Array, Array]:
    """Pair the spans that are copies of one visit."""
    slack = max_slack(timeout)
    near = np.flatnonzero(theirs["first"] <= ours["last"].max(initial=0) + slack)
    order = np.argsort(ours["session"])
    keys, wanted = ours["session"][order], theirs["session"][near]
    starts, stops = keys.searchsorted(wanted), keys.searchsorted(wanted, "right")
    left, right = order[ranges(starts, stops)], np.repeat(near, stops - starts)
    one, two = select(ours, left), select(theirs, right)
    # A visit that an outage split in two is no copy of itself: allow only for rounding that shows.
    slacks = np.where(_is_coarse(one) | _is_coarse(two), slack, min(slack, SECOND))
    overlap = (one["first"] < two["last"] + slacks) & (two["first"] < one["last"] + slacks)
    # A visit that was cut at its longest touches the next one, which is no copy of it.
    overlap &= np.abs(one["first"] - two["first"]) < LONGEST
    # Late clicks may overlap a visit that their own stream has ended, and are no copy of it.
    overlap &= ~two["is_ours"] | (one["first"] == two["first"])
    return left[overlap], right[overlap]


def _is_coarse(spans: Array) -> Array:
    return (spans["first"] % MINUTE == 0) & (spans["last"] % MINUTE == 0)  # type: ignore[no-any-return]


def max_slack(timeout: int) -> int:
    """Say how much coarser a copy's timestamps may be."""
    return min(MINUTE, timeout // 2)
