"""The 37 session and 20 item features of Volkovs (2015)."""

import functools

import numpy as np

from willbuy.engine.counts.tables import Lookup
from willbuy.engine.counts.tallies import (
    BOUGHT,
    CLICKED,
    MAX,
    RATIO,
    SQUARES,
    SUM,
    WEIGHTED,
    CountsLookup,
)
from willbuy.engine.counts.visit_items import VisitItems
from willbuy.engine.features.group import Feature, Group
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import keys_of
from willbuy.schemas.times import DAY

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_VISIT = (
    Feature("duration", "length of the visit", "ms", "browsing for {}", "has only just arrived"),
    Feature("clicks", "clicks", "number", "{} product view{s}", "no product view"),
    Feature("distinct", "distinct items", "number", "looked at {} product{s}"),
    Feature("dwell_max", "most time spent on one item", "ms", like="duration"),
    Feature("dwell_entropy", "spread of the time over the items (entropy)", like="duration"),
    Feature("twice", "items clicked twice", like="repeats"),
    Feature("thrice", "items clicked three times or more", like="repeats"),
    Feature("uncategorised", "items with no category", like="categories"),
    Feature(
        "offers",
        "items on special offer",
        "number",
        "{} product{s} on special offer",
        "no product on special offer",
    ),
    Feature("regular", "items of categories 1 to 12", like="categories"),
    Feature("clicked_sum", "earlier visits to its items", like="popularity_mean"),
    Feature("ever_bought", "items that have sold before", like="wins_mean"),
    Feature("bought_sum", "earlier sales of its items", like="wins_mean"),
    Feature(
        "bought_clicks_sum", "earlier sales of its items, weighted by clicks", like="wins_mean"
    ),
    Feature("rate_max", "best all-time buy rate among its items", "share", like="wins_mean"),
    Feature("rate_sum", "sum of its items' all-time buy rates", like="wins_mean"),
    Feature(
        "rate_clicks_sum",
        "sum of its items' all-time buy rates, weighted by clicks",
        like="wins_mean",
    ),
    Feature("last_clicked", "earlier visits to the last item", like="popularity_mean"),
    Feature(
        "last_rate_clicks", "the last item's all-time buy rate times its clicks", like="wins_mean"
    ),
    Feature(
        "alike_sum", "how often its items are clicked together, summed over pairs", like="alike_max"
    ),
    Feature(
        "alike_clicks_sum",
        "how often its items are clicked together, weighted by clicks",
        like="alike_max",
    ),
    Feature(
        "alike_max",
        "how often its closest two items are clicked together",
        "number",
        "looks at products that others view together",
        "looks at no products that others view together",
    ),
    Feature(
        "alike_clicks_max",
        "the closest two items' similarity, weighted by clicks",
        like="alike_max",
    ),
    Feature("alike_std", "variation in how often its items are clicked together", like="alike_max"),
    *(
        Feature(day.lower(), f"began on a {day} (UTC)", "flag", f"it is {day}", f"it is not {day}")
        for day in _DAYS
    ),
    *(
        Feature(
            f"from_{hour}h", f"began between {hour}:00 and {hour + 4}:00 UTC", "flag", like="hour"
        )
        for hour in range(0, 24, 4)
    ),
)

_ITEM = (
    Feature("item_clicks", "clicks on the item"),
    Feature("dwell", "time spent on the item", "ms"),
    Feature("is_last", "clicked last", "flag"),
    Feature("is_offer", "on special offer", "flag"),
    Feature("is_uncategorised", "has no category", "flag"),
    Feature("is_regular", "of category 1 to 12", "flag"),
    Feature("clicked", "earlier visits to the item"),
    Feature("bought", "earlier sales of the item"),
    Feature("bought_clicks", "earlier sales times clicks"),
    Feature("rate", "all-time buy rate", "share"),
    Feature("rate_clicks", "all-time buy rate times clicks"),
    *(
        Feature(f"{name}_{statistic}", f"{word} of {meaning} the visit's other items")
        for name, meaning in (
            ("co_click", "its click similarity to"),
            ("co_buy", "its buy similarity to"),
            ("co_ratio", "its buy over click similarity, weighted by clicks, to"),
        )
        for statistic, word in (("sum", "sum"), ("max", "maximum"), ("std", "deviation"))
    ),
)


def _fill(found: Lookup, visits: Array, items: Array) -> None:
    _flag_times(found.visits.spans["first"], visits)
    _fill_sums(_yoochoose_categories(), found.items, found.item_counts, visits, items)


PAPER = Group("The paper's", _fill, _VISIT, _ITEM)


def _flag_times(first: Array, visits: Array) -> None:
    """Set the flags of the weekday and of the four-hour slot, whose columns follow each other."""
    names = visits.dtype.names or ()
    matrix = visits.view(np.float32).reshape(len(visits), len(names))
    flags, everyone = matrix[:, names.index("monday") :], np.arange(len(first))
    flags[everyone, (first // DAY + 3) % 7] = 1  # 1970 began on a Thursday.
    flags[everyone, 7 + first % DAY // (DAY // 6)] = 1


@functools.cache
def _yoochoose_categories() -> Array:
    """Give the keys of the categories that the paper tells apart, in three classes."""
    return keys_of(["S", "s", "", "0", *map(str, range(1, 13))])


@kernel
def _fill_sums(
    categories: Array, to_score: VisitItems, counts: CountsLookup, visits: Array, items: Array
) -> None:
    for index in range(len(visits)):
        summary, visit = to_score.visits[index], visits[index]
        others = summary.stop - summary.start - 1
        duration = 0
        for at in range(summary.start, summary.stop):
            duration += to_score.items[at].dwell
        alike = squares = 0.0
        for at in range(summary.start, summary.stop):
            visit_item, item, likeness = to_score.items[at], items[at], counts.likeness
            clicks, clicked, bought = (
                visit_item.clicks,
                counts.items[at].clicked,
                counts.items[at].bought,
            )
            rate = bought / (clicked + 10)

            item.item_clicks, item.dwell = clicks, visit_item.dwell
            item.is_last = visit_item.last_place == summary.length - 1
            for place in range(len(categories)):
                if visit_item.category == categories[place]:
                    item.is_offer, item.is_uncategorised = place < 2, 2 <= place < 4
                    item.is_regular = place >= 4
            item.clicked, item.bought, item.bought_clicks = clicked, bought, float(bought) * clicks
            item.rate, item.rate_clicks = rate, rate * clicks
            item.co_click_sum, item.co_click_max = (
                likeness[at, CLICKED, SUM],
                likeness[at, CLICKED, MAX],
            )
            item.co_buy_sum, item.co_buy_max = likeness[at, BOUGHT, SUM], likeness[at, BOUGHT, MAX]
            item.co_ratio_sum, item.co_ratio_max = (
                likeness[at, RATIO, SUM],
                likeness[at, RATIO, MAX],
            )
            item.co_click_std = deviation(
                likeness[at, CLICKED, SUM], likeness[at, CLICKED, SQUARES], others
            )
            item.co_buy_std = deviation(
                likeness[at, BOUGHT, SUM], likeness[at, BOUGHT, SQUARES], others
            )
            item.co_ratio_std = deviation(
                likeness[at, RATIO, SUM], likeness[at, RATIO, SQUARES], others
            )

            visit.clicks += clicks
            visit.dwell_max = max(visit.dwell_max, item.dwell)
            if visit_item.dwell:
                visit.dwell_entropy -= (
                    visit_item.dwell / duration * np.log(visit_item.dwell / duration)
                )
            visit.twice += clicks == 2
            visit.thrice += clicks >= 3
            visit.uncategorised += item.is_uncategorised
            visit.offers += item.is_offer
            visit.regular += item.is_regular
            visit.clicked_sum += item.clicked
            visit.ever_bought += bought > 0
            visit.bought_sum += item.bought
            visit.bought_clicks_sum += item.bought_clicks
            visit.rate_max = max(visit.rate_max, item.rate)
            visit.rate_sum += item.rate
            visit.rate_clicks_sum += item.rate_clicks
            if item.is_last:
                visit.last_clicked, visit.last_rate_clicks = item.clicked, item.rate_clicks
            # Each pair is met from both of its sides.
            alike += likeness[at, CLICKED, SUM] / 2
            squares += likeness[at, CLICKED, SQUARES] / 2
            visit.alike_clicks_sum += likeness[at, WEIGHTED, SUM] / 2
            visit.alike_max = max(visit.alike_max, item.co_click_max)
            visit.alike_clicks_max = max(visit.alike_clicks_max, likeness[at, WEIGHTED, MAX])
        visit.duration, visit.distinct = duration, others + 1
        visit.alike_sum, visit.alike_std = (
            alike,
            deviation(alike, squares, others * (others + 1) // 2),
        )


@kernel
def deviation(total: float, squares: float, count: int) -> float:
    return max(squares / count - (total / count) ** 2, 0.0) ** 0.5 if count > 1 else 0.0
