"""The features beyond the paper's: pace, carts, and how attention was shared."""

import numpy as np

from willbuy.engine.counts.tallies import CountsLookup
from willbuy.engine.counts.visit_items import VisitItems
from willbuy.engine.features.paper import deviation
from willbuy.engine.kernel import Array, kernel
from willbuy.schemas.events import CART, CLICK
from willbuy.schemas.times import DAY

LONGEST_QUIET = 30 * DAY
"""Stands for the time since an item's previous visit, if that is longer or there was none."""


@kernel
def fill_pace(starts: Array, rows: Array, outlines: Array, visits: Array) -> None:
    """Fill what needs the visit's events in order."""
    for index in range(len(visits)):
        visit, start = visits[index], starts[index]
        stop = start + outlines[index].length
        visit.hour = rows[start].ts % DAY / (DAY / 24)
        logs = squares = 0.0
        for at in range(start, stop):
            if at > start:
                gap = rows[at].ts - rows[at - 1].ts
                if at == start + 1:
                    visit.gap_first = visit.gap_min = gap
                visit.gap_last = gap
                visit.gap_min, visit.gap_max = min(visit.gap_min, gap), max(visit.gap_max, gap)
                visit.attention += np.log1p(gap / 30_000)
                visit.hasty += gap < 3000
                visit.switches += rows[at].category != rows[at - 1].category
                visit.reloads += rows[at].item == rows[at - 1].item and rows[at].kind == CLICK
                log = np.log1p(gap / 1000)
                logs, squares = logs + log, squares + log**2
            if rows[at].kind == CART:
                if visit.carts == 0:
                    visit.before_cart = rows[at].ts - rows[start].ts
                visit.carts += 1
                visit.after_cart = rows[stop - 1].ts - rows[at].ts
                visit.clicks_after_cart = stop - 1 - at
        visit.gap_mean = visit.duration / max(stop - start - 1, 1)
        visit.gap_std = deviation(logs, squares, stop - start - 1)
        visit.variety = visit.distinct / (stop - start)


@kernel
def fill_positions(to_score: VisitItems, visits: Array, items: Array) -> None:
    """Fill how the visit's attention was shared among its items."""
    for index in range(len(visits)):
        outline, visit = to_score.visits[index], visits[index]
        for at in range(outline.start, outline.stop):
            interest, item = to_score.items[at], items[at]
            item.item_carts, item.item_returns = interest.carts, interest.stays - 1
            item.click_share = (interest.clicks + interest.carts) / outline.length
            item.dwell_share = item.dwell / max(visit.duration, 1)
            item.span = interest.last_at - interest.first_at
            item.since = visit.duration - np.float32(interest.last_at)
            item.first_place = interest.first_place
            item.from_end = outline.length - 1 - interest.last_place
            alike, is_first = 0, True
            for other in range(outline.start, outline.stop):
                if to_score.items[other].category == interest.category:
                    alike += 1
                    is_first &= other >= at
            item.category_share = alike / visit.distinct
            visit.categories += is_first
            visit.clicks_max = max(visit.clicks_max, item.item_clicks)
            visit.repeats += max(interest.clicks - 1, 0)
            visit.returns += item.item_returns
            visit.span_max = max(visit.span_max, item.span)
            visit.carted += interest.carts > 0
            if item.is_last:
                visit.last_clicks, visit.last_dwell = item.item_clicks, item.dwell
        for at in range(outline.start, outline.stop):
            items[at].clicks_behind = visit.clicks_max - items[at].item_clicks


@kernel
def fill_quiet(
    firsts: Array, to_score: VisitItems, known: CountsLookup, visits: Array, items: Array
) -> None:
    """Fill how long the items had gone unvisited. A short while often means a visitor's return."""
    for index in range(len(visits)):
        outline, visit = to_score.visits[index], visits[index]
        visit.quiet_min = LONGEST_QUIET
        for at in range(outline.stop - 1, outline.start - 1, -1):
            item, tally = items[at], known.items[at]
            quiet = firsts[index] - tally.seen if tally.key else LONGEST_QUIET
            visit.first_quiet = item.quiet = min(max(quiet, 0), LONGEST_QUIET)
            visit.quiet_min = min(visit.quiet_min, item.quiet)
            if item.clicks_behind == 0:
                visit.top_quiet = item.quiet
