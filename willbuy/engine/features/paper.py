"""The 37 session and 20 item features of Volkovs (2015)."""

import functools

import numpy as np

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
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import keys_of
from willbuy.schemas.times import DAY

_FIRST_FLAG = 24  # the column of Monday; the four-hour slots follow the days


def flag_times(first: Array, visits: Array) -> None:
    """Set the weekday's and the four-hour slot's flags in a matrix of visit features."""
    everyone = np.arange(len(first))
    visits[everyone, _FIRST_FLAG + (first // DAY + 3) % 7] = 1  # 1970 began on a Thursday.
    visits[everyone, _FIRST_FLAG + 7 + first % DAY // (DAY // 6)] = 1


@functools.cache
def yoochoose_categories() -> Array:
    """Give the keys of the categories that the paper tells apart, in three classes."""
    return keys_of(["S", "s", "", "0", *map(str, range(1, 13))])


@kernel
def fill_paper_features(
    categories: Array, to_score: VisitItems, known: CountsLookup, visits: Array, items: Array
) -> None:
    for index in range(len(visits)):
        outline, visit = to_score.visits[index], visits[index]
        others = outline.stop - outline.start - 1
        duration = 0
        for at in range(outline.start, outline.stop):
            duration += to_score.items[at].dwell
        alike = squares = 0.0
        for at in range(outline.start, outline.stop):
            interest, item, likeness = to_score.items[at], items[at], known.likeness
            clicks, clicked, bought = (
                interest.clicks,
                known.items[at].clicked,
                known.items[at].bought,
            )
            rate = bought / (clicked + 10)

            item.item_clicks, item.dwell = clicks, interest.dwell
            item.is_last = interest.last_place == outline.length - 1
            for place in range(len(categories)):
                if interest.category == categories[place]:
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
            if interest.dwell:
                visit.dwell_entropy -= interest.dwell / duration * np.log(interest.dwell / duration)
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
