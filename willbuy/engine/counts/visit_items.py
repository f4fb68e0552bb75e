"""A visit seen item by item: what both the counts and the features start from."""

from typing import NamedTuple

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.events import CART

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
        ("spare", "u1"),
    ]
)

VISIT_SUMMARY = np.dtype(
    [
        ("last", "<i8"),
        ("start", "<i8"),  # its interests are start:stop, in order of appearance
        ("stop", "<i8"),
        ("length", "<i2"),  # how many clicks and carts they cover
        ("bot", "?"),
        ("bought", "?"),
        ("counted", "?"),  # set to read counts that hold the visit, without its own share
        ("spare", "u1", 3),
    ]
)


class VisitItems(NamedTuple):
    """An VISIT_SUMMARY for each visit, and an VISIT_ITEM for each of its distinct items."""

    visits: Array
    items: Array


def visit_items(visits: Visits, *, with_buys: bool) -> VisitItems:
    spans = visits.spans
    room = np.minimum(spans["stop" if with_buys else "split"] - spans["start"], MAX_ITEMS).sum()
    found = VisitItems(np.zeros(len(spans), VISIT_SUMMARY), np.zeros(room, VISIT_ITEM))
    size = _gather(spans, visits.events.rows, with_buys, found.visits, found.items)
    return VisitItems(found.visits, found.items[:size])


@kernel
def _gather(spans: Array, rows: Array, with_buys: bool, outlines: Array, items: Array) -> int:
    size = 0
    for index in range(len(spans)):
        span, visit = spans[index], outlines[index]
        visit.last, visit.start = span.last, size
        previous = -1
        for at in range(span.start, span.stop if with_buys else span.split):
            row, place, found = rows[at], at - span.start, visit.start
            while found < size and items[found].item != row.item:
                found += 1
            if found - visit.start == MAX_ITEMS or (place == MAX_CLICKS and at < span.split):
                visit.bot = True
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
            item.clicks += row.kind != CART
            item.stays += found != previous
            if place:
                items[previous].dwell += row.ts - rows[at - 1].ts
            previous, visit.length = found, place + 1
        visit.stop = size
    return size
