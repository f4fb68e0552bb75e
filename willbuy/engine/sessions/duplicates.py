"""Merge a stream's visits with the history's, so that each known visit is counted once.

Two copies of a visit are *twins*: the same session, overlapping in time. They need not be equal,
since an export may have coarser timestamps or start in the middle of a visit. The history's copy
is the one counted, and not before both have ended, so that no visit sees its own buys.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import select
from willbuy.engine.sessions.open_sessions import Finished, Sessions
from willbuy.engine.sessions.visits import LONGEST, SPAN, Visits, ranges
from willbuy.schemas.times import MINUTE, SECOND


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
        for held, ours, theirs in duplicates_in(past, visits):
            in_history[ours] = True
            has_waited = visits.spans["last"][ours] >= held.spans["last"][theirs]
            batches.append(held[theirs[has_waited]])
            times.append(visits.spans["last"][ours[has_waited]])
        if len(due := past.between(*window)):
            still_open = sessions.visits(np.unique(due.spans["session"])).spans
            ahead = np.concatenate([spans[start:], still_open], dtype=SPAN)
            ours, theirs = duplicates(ahead, due.spans, timeout)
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


def held_by(past: Past, visits: Visits) -> Array:
    """Mark the visits that have a twin in the history."""
    is_held = np.zeros(len(visits), bool)
    for _, ours, _ in duplicates_in(past, visits):
        is_held[ours] = True
    return is_held


def duplicates_in(past: Past, visits: Visits) -> Iterator[tuple[Visits, Array, Array]]:
    """Give pieces of the history, each with the places of twins in `visits` and in the piece."""
    if len(visits):
        slack, spans = most_slack(past.timeout), visits.spans
        since, until = spans["first"].min() - slack, spans["last"].max() + slack + LONGEST
        for piece in past.pieces(since, until):
            yield piece, *duplicates(spans, piece.spans, past.timeout)


def duplicates(ours: Array, theirs: Array, timeout: int) -> tuple[Array, Array]:
    """Pair the spans that are copies of one visit."""
    slack = most_slack(timeout)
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
    return left[overlap], right[overlap]


def _is_coarse(spans: Array) -> Array:
    return (spans["first"] % MINUTE == 0) & (spans["last"] % MINUTE == 0)  # type: ignore[no-any-return]


def most_slack(timeout: int) -> int:
    """Say how much coarser a copy's timestamps may be."""
    return min(MINUTE, timeout // 2)
