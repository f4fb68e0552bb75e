"""The features beyond the paper's: pace, carts, and how attention was shared."""

import numpy as np

from willbuy.engine.counts.tables import Lookup
from willbuy.engine.counts.tallies import CountsLookup
from willbuy.engine.counts.visit_items import VisitItems
from willbuy.engine.features.group import Feature, Group
from willbuy.engine.features.paper import deviation
from willbuy.engine.kernel import Array, kernel
from willbuy.schemas.events import CART, CLICK
from willbuy.schemas.times import DAY

LONGEST_QUIET = 30 * DAY
"""Stands for the time since an item's previous visit, if that is longer or there was none."""

_VISIT = (
    Feature("hour", "hour of the first click (UTC)", "hour", "began at {} UTC"),
    Feature("gap_first", "time between the first two clicks", "ms", like="gap_last"),
    Feature(
        "gap_last",
        "time between the last two clicks",
        "ms",
        "{} between the last two clicks",
        "only one click so far",
    ),
    Feature("gap_mean", "mean time between clicks", "ms", like="gap_last"),
    Feature("gap_min", "shortest time between clicks", "ms", like="gap_last"),
    Feature("gap_max", "longest time between clicks", "ms", like="gap_last"),
    Feature(
        "gap_std",
        "unevenness of the time between clicks (deviation of log seconds)",
        like="gap_last",
    ),
    Feature("hasty", "clicks within 3 seconds of the one before", like="gap_last"),
    Feature("attention", "time spent, with long pauses counting for little", like="duration"),
    Feature("clicks_max", "most clicks on one item", like="repeats"),
    Feature(
        "repeats",
        "clicks on items already seen",
        "number",
        "went back to a product {} time{s}",
        "has not gone back to a product",
    ),
    Feature("returns", "returns to an item after another", like="repeats"),
    Feature("reloads", "clicks on the same item as the click before", like="repeats"),
    Feature("variety", "distinct items for each click", "share", like="repeats"),
    Feature("switches", "moves to another category", like="categories"),
    Feature("span_max", "longest time from first to last click on one item", "ms", like="duration"),
    Feature("last_clicks", "clicks on the last item", like="repeats"),
    Feature("last_dwell", "time spent on the last item", "ms", like="duration"),
    Feature("categories", "distinct categories", "number", "browsed {} product group{s}"),
    Feature(
        "first_quiet", "time since the previous visit to the first item", "ms", like="quiet_min"
    ),
    Feature(
        "top_quiet",
        "time since the previous visit to the most clicked item",
        "ms",
        like="quiet_min",
    ),
    Feature(
        "quiet_min",
        "shortest time since a previous visit to one of its items",
        "ms",
        "one of these products was last viewed {} before",
        "one of these products was viewed just before",
    ),
    Feature(
        "carts",
        "additions to the cart",
        "number",
        "added to the cart {} time{s}",
        "nothing added to the cart",
    ),
    Feature("carted", "distinct items in the cart", like="carts"),
    Feature("before_cart", "time before the first addition to the cart", "ms", like="carts"),
    Feature("after_cart", "time since the last addition to the cart", "ms", like="carts"),
    Feature("clicks_after_cart", "clicks since the last addition to the cart", like="carts"),
)

_ITEM = (
    Feature("item_carts", "times put in the cart"),
    Feature("click_share", "share of the visit's clicks", "share"),
    Feature("clicks_behind", "clicks fewer than the most clicked item"),
    Feature("dwell_share", "share of the visit's time", "share"),
    Feature("span", "time from its first click to its last", "ms"),
    Feature("since", "time since its last click", "ms"),
    Feature("first_place", "clicks before its first"),
    Feature("from_end", "clicks after its last"),
    Feature("item_returns", "returns to it after another item"),
    Feature("category_share", "its category's share of the visit's items", "share"),
    Feature("quiet", "time since the previous visit to it", "ms"),
)


def _fill(found: Lookup, visits: Array, items: Array) -> None:
    spans = found.visits.spans
    _fill_pace(spans["start"].copy(), found.visits.events.rows, found.items.visits, visits)
    _fill_positions(found.items, visits, items)
    _fill_quiet(spans["first"].copy(), found.items, found.item_counts, visits, items)


PACE = Group("Pace and attention", _fill, _VISIT, _ITEM)


@kernel
def _fill_pace(starts: Array, rows: Array, summaries: Array, visits: Array) -> None:
    """Fill what needs the visit's events in order."""
    for index in range(len(visits)):
        visit, start = visits[index], starts[index]
        stop = start + summaries[index].length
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
def _fill_positions(to_score: VisitItems, visits: Array, items: Array) -> None:
    """Fill how the visit's attention was shared among its items."""
    for index in range(len(visits)):
        summary, visit = to_score.visits[index], visits[index]
        for at in range(summary.start, summary.stop):
            visit_item, item = to_score.items[at], items[at]
            item.item_carts, item.item_returns = visit_item.carts, visit_item.stays - 1
            item.click_share = (visit_item.clicks + visit_item.carts) / summary.length
            item.dwell_share = item.dwell / max(visit.duration, 1)
            item.span = visit_item.last_at - visit_item.first_at
            item.since = visit.duration - np.float32(visit_item.last_at)
            item.first_place = visit_item.first_place
            item.from_end = summary.length - 1 - visit_item.last_place
            alike, is_first = 0, True
            for other in range(summary.start, summary.stop):
                if to_score.items[other].category == visit_item.category:
                    alike += 1
                    is_first &= other >= at
            item.category_share = alike / visit.distinct
            visit.categories += is_first
            visit.clicks_max = max(visit.clicks_max, item.item_clicks)
            visit.repeats += max(visit_item.clicks - 1, 0)
            visit.returns += item.item_returns
            visit.span_max = max(visit.span_max, item.span)
            visit.carted += visit_item.carts > 0
            if item.is_last:
                visit.last_clicks, visit.last_dwell = item.item_clicks, item.dwell
        for at in range(summary.start, summary.stop):
            items[at].clicks_behind = visit.clicks_max - items[at].item_clicks


@kernel
def _fill_quiet(
    firsts: Array, to_score: VisitItems, counts: CountsLookup, visits: Array, items: Array
) -> None:
    """Fill how long the items had gone unvisited. A short while often means a visitor's return."""
    for index in range(len(visits)):
        summary, visit = to_score.visits[index], visits[index]
        visit.quiet_min = LONGEST_QUIET
        for at in range(summary.stop - 1, summary.start - 1, -1):
            item, tally = items[at], counts.items[at]
            quiet = firsts[index] - tally.seen if tally.key else LONGEST_QUIET
            visit.first_quiet = item.quiet = min(max(quiet, 0), LONGEST_QUIET)
            visit.quiet_min = min(visit.quiet_min, item.quiet)
            if item.clicks_behind == 0:
                visit.top_quiet = item.quiet
