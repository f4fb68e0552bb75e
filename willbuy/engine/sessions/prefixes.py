"""Visits as they were while they were open: after each event that brought a live score."""

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows, select
from willbuy.engine.sessions.visits import Spans, Visits
from willbuy.schemas.events import IDENTIFY, KINDS, PAGE
from willbuy.schemas.times import MAX_TIME

BRINGS_SCORE = np.array([kind.code not in (PAGE, IDENTIFY) for kind in KINDS])
"""By kind: whether such an event brings a new score of its visit."""

LIVE_EVENTS = 2_000
"""A session with more open events gets no live score: it is a bot's, and costly to sort."""

MOMENT = np.dtype(
    [
        ("ts", "<i8"),  # of the event that brings the score
        ("known", "<i8"),  # when that event, and the clicks and buys before it, were known
        ("clicks_known", "<i8"),
        ("visit", "<i4"),
        ("clicks", "<i2"),  # how many of the visit's rows of each part there were by then
        ("buys", "<i2"),
        ("context", "<i2"),
        ("kind", "u1"),
    ],
    align=True,
)


def moments_of(visits: Visits) -> Array:
    """Give a MOMENT for each live score of these visits, visit after visit.

    Events of one instant are taken in the order of their visit's rows.
    """
    moments = np.empty(np.minimum(visits.sizes, LIVE_EVENTS).sum(), MOMENT)
    return moments[: _find_moments(visits.spans, visits.events.rows, moments)]


def prefixes_at(visits: Visits, moments: Array) -> Visits:
    """Cut visits short at some of their moments."""
    spans = select(visits.spans, moments["visit"])
    spans["split"] = spans["start"] + moments["clicks"]
    spans["stop"] = spans["buys_start"] + moments["buys"]
    spans["context_stop"] = spans["context_start"] + moments["context"]
    spans["last"] = visits.events.rows["ts"][spans["split"] - 1]
    spans["known"], spans["now"] = moments["clicks_known"], moments["ts"]
    return Visits(spans, visits.events)


def as_open(visits: Visits) -> Visits:
    """Mark visits as open, at their latest event that brings a score."""
    spans = visits.spans.copy()
    _set_now(spans, visits.events.rows)
    return Visits(spans, visits.events)


@kernel
def _set_now(spans: Spans, rows: Rows) -> None:
    for index in range(len(spans)):
        span = spans[index]
        span.now = span.last
        for start, stop in ((span.buys_start, span.stop), (span.context_start, span.context_stop)):
            for at in range(start, stop):
                if BRINGS_SCORE[rows[at].kind]:
                    span.now = max(span.now, rows[at].ts)


@kernel
def _find_moments(spans: Spans, rows: Rows, moments: Array) -> int:
    size = 0
    for index in range(len(spans)):
        span = spans[index]
        click, buy, step, context = span.start, span.buys_start, span.context_start, 0
        known = clicks_known = 0
        while True:  # Take the earliest of the next click, the next buy and the next context row.
            times = (
                rows[click].ts if click < span.split else MAX_TIME,
                rows[buy].ts if buy < span.stop else MAX_TIME,
                rows[step].ts if step < span.context_stop else MAX_TIME,
            )
            now = min(times)
            if now == MAX_TIME:
                break
            if now == times[0]:
                row, click = rows[click], click + 1
                clicks_known = max(clicks_known, row.known)
            elif now == times[1]:
                row, buy = rows[buy], buy + 1
            else:
                row, step = rows[step], step + 1
            if not BRINGS_SCORE[row.kind]:
                continue
            known = max(known, row.known)
            context = max(context, step - span.context_start)
            while context < span.context_stop - span.context_start:
                other = rows[span.context_start + context]
                if other.ts > now or other.known > known:
                    break
                context += 1
            if click - span.start + buy - span.buys_start + context > LIVE_EVENTS:
                break
            if click > span.start:
                moment, size = moments[size], size + 1
                moment.ts, moment.known, moment.clicks_known = now, known, clicks_known
                moment.visit, moment.kind, moment.context = index, row.kind, context
                moment.clicks, moment.buys = click - span.start, buy - span.buys_start
    return size
