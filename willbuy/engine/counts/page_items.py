"""A visit's pages, landing page and source, laid out as items so that the same tallies count them.

Pages from the first checkout step on are left out: they tell of the checkout, not of the page.
"""

import numpy as np

from willbuy.engine.counts.visit_items import VISIT_ITEM, VISIT_SUMMARY, VisitItems
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import Spans, Visits
from willbuy.schemas.events import CHECKOUT, IDENTIFY
from willbuy.schemas.times import MAX_TIME

VIEWED, LANDING, SOURCE = 1, 2, 3
"""The categories of these items."""

MAX_PAGES = 50
"""A visit's further distinct pages are left out."""


def page_items(visits: Visits, *, with_buys: bool) -> VisitItems | None:
    """Give None if no visit has a page or a source."""
    spans, rows = visits.spans, visits.events.rows
    if not _has_any(spans, rows):
        return None
    sizes = spans["split"] - spans["start"] + spans["context_stop"] - spans["context_start"]
    items = np.zeros((np.minimum(sizes, MAX_PAGES) + 2).sum(), VISIT_ITEM)
    summaries = np.zeros(len(spans), VISIT_SUMMARY)
    return VisitItems(summaries, items[: _gather(spans, rows, with_buys, summaries, items)])


@kernel
def is_visible(span: np.record, row: np.record) -> bool:
    """Tell whether a page describes a visit. It brings no score, so it waits for the next one.

    A page of the same instant as a click may arrive before or after it, and so waits too.
    """
    return bool(span.now == 0 or row.ts < span.now)


@kernel
def _has_any(spans: Spans, rows: Rows) -> bool:
    for index in range(len(spans)):
        span = spans[index]
        for start, stop in ((span.start, span.split), (span.context_start, span.context_stop)):
            for at in range(start, stop):
                if rows[at].page or rows[at].source:
                    return True
    return False


@kernel
def _gather(spans: Spans, rows: Rows, with_buys: bool, summaries: Array, items: Array) -> int:
    size = 0
    for index in range(len(spans)):
        span, visit = spans[index], summaries[index]
        visit.session, visit.first, visit.last = span.session, span.first, span.last
        visit.known, visit.start, visit.length = span.known, size, 1
        visit.bought = with_buys and span.stop > span.buys_start
        until = rows[span.buys_start].ts if visit.bought else MAX_TIME
        landing = source = 0
        click, other = span.start, span.context_start
        while click < span.split or other < span.context_stop:  # in order of time
            is_click = other == span.context_stop or (
                click < span.split and rows[click].ts <= rows[other].ts
            )
            row = rows[click if is_click else other]
            click, other = click + is_click, other + (not is_click)
            if row.kind == CHECKOUT and row.ts >= span.first:
                until = min(until, row.ts)
            if row.kind == IDENTIFY or not (is_click or is_visible(span, row)):
                continue
            source, landing = source or row.source, landing or row.page
            if row.page and row.ts < until and size - visit.start < MAX_PAGES:
                size = _add(items, visit.start, size, row.page, VIEWED)
        size = _add(items, size, size, landing, LANDING) if landing else size
        visit.stop = size = _add(items, size, size, source, SOURCE) if source else size
    return size


@kernel
def _add(items: Array, start: int, size: int, key: int, category: int) -> int:
    """Append an item unless it is there since `start`, and give the new size."""
    key = mix(key + category)
    for at in range(start, size):
        if items[at].item == key:
            return size
    items[size].item, items[size].category, items[size].stays = key, category, 1
    return size + 1
