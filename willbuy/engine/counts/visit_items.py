"""A visit seen item by item: what both the counts and the features start from."""

from typing import NamedTuple

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.events import CART, CLICK

MAX_ITEMS = 200
MAX_CLICKS = 1000
"""A visit with more of either is a bot's: it is not counted, and is described up to the limit."""

VISIT_ITEM = np.dtype(
    [
        ("item", "<i8"),
        ("category", "<i8"),  # of its first row
        ("row", "<i8"),  # its first row among the events
        ("first_at", "<i4"),  # ms from the visit's start to its first row
        ("last_at", "<i4"),
        ("dwell", "<i4"),  # ms from each of its rows to the visit's next
        ("first_place", "<i2"),  # its first row's place in the visit, from 0
        ("last_place", "<i2"),
        ("clicks", "<i2"),
        ("carts", "<i2"),
        ("stays", "<i2"),  # runs of its rows; 0 for an item that was only bought
        ("bought", "?"),
        ("had_bought", "?"),  # in a correction: it is counted as bought already
    ]
)

VISIT_SUMMARY = np.dtype(
    [
        ("session", "<i8"),
        ("first", "<i8"),  # as in a SPAN; for a late buy, its own time
        ("last", "<i8"),
        ("known", "<i8"),
        ("start", "<i8"),  # its items are start:stop, in order of appearance
        ("stop", "<i8"),
        ("length", "<i2"),  # how many clicks and carts they cover; 0 for a late buy
        ("skipped", "?"),  # It is not counted: a bot's visit, or a late buy that changes nothing.
        ("bought", "?"),
        ("counted", "?"),  # set to read counts that hold the visit, without its own share
        ("is_correction", "?"),  # It was counted before, and has had a late buy since.
        ("had_bought", "?"),
        ("spare", "u1"),
    ]
)


class VisitItems(NamedTuple):
    """A VISIT_SUMMARY for each visit, and a VISIT_ITEM for each of its distinct items."""

    visits: Array
    items: Array


def visit_items(visits: Visits, *, with_buys: bool) -> VisitItems:
    spans = visits.spans
    room = np.minimum(spans["stop" if with_buys else "split"] - spans["start"], MAX_ITEMS).sum()
    found = VisitItems(np.zeros(len(spans), VISIT_SUMMARY), np.zeros(room, VISIT_ITEM))
    size = _gather(spans, visits.events.rows, with_buys, found.visits, found.items)
    return VisitItems(found.visits, found.items[:size])


def with_late_buys(visits: VisitItems, buys: Rows, order: Array) -> VisitItems:
    """Add late buys after the visits, as visits without clicks, and put all in an order."""
    if not len(buys):
        return visits
    summaries, items = np.zeros(len(buys), VISIT_SUMMARY), np.zeros(len(buys), VISIT_ITEM)
    summaries["session"], summaries["first"] = buys["session"], buys["ts"]
    summaries["known"], items["item"] = buys["known"], buys["item"]
    summaries["start"] = len(visits.items) + np.arange(len(buys))
    summaries["stop"] = summaries["start"] + 1
    summaries = np.concatenate([visits.visits, summaries], dtype=VISIT_SUMMARY).take(order)
    return VisitItems(summaries, np.concatenate([visits.items, items], dtype=VISIT_ITEM))


@kernel
def _gather(spans: Array, rows: Array, with_buys: bool, summaries: Array, items: Array) -> int:
    size = 0
    for index in range(len(spans)):
        span, visit = spans[index], summaries[index]
        visit.session, visit.first, visit.last = span.session, span.first, span.last
        visit.known, visit.start = span.known, size
        previous = -1
        for at in range(span.start, span.stop if with_buys else span.split):
            row, place, found = rows[at], at - span.start, visit.start
            while found < size and items[found].item != row.item:
                found += 1
            if found - visit.start == MAX_ITEMS or (place == MAX_CLICKS and at < span.split):
                visit.skipped = True
                break
            item = items[found]
            is_new = found == size
            if is_new:
                item.item, item.category, item.row = row.item, row.category, at
                size += 1
            if at >= span.split:
                item.bought = visit.bought = True
                continue
            item.last_at, item.last_place = row.ts - span.first, place
            if is_new:
                item.first_at, item.first_place = item.last_at, place
            item.carts += row.kind == CART
            item.clicks += row.kind == CLICK
            item.stays += found != previous
            if place:
                items[previous].dwell += row.ts - rows[at - 1].ts
            previous, visit.length = found, place + 1
        visit.stop = size
    return size
