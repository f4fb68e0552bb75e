"""The features beyond the paper's: pace, position, what sells now, and carts."""

import numpy as np

from willbuy.engine.interests import Interests
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.tallies import Known
from willbuy.schemas.events import CART
from willbuy.schemas.times import DAY

HOURS, DAYS, WEEKS = range(3)  # places in HALF_LIVES
PRIOR_VISITS = 20.0
"""A rate is shrunk toward the level above as if that had been seen in this many visits."""


@kernel
def fill_pace(starts: Array, rows: Array, outlines: Array, visits: Array) -> None:
    """Fill what needs the visit's events in order."""
    for index in range(len(visits)):
        visit, start = visits[index], starts[index]
        stop = start + outlines[index].length
        visit.hour = rows[start].ts % DAY / (DAY / 24)
        for at in range(start, stop):
            if at > start:
                gap = rows[at].ts - rows[at - 1].ts
                if at == start + 1:
                    visit.gap_first = visit.gap_min = gap
                visit.gap_last = gap
                visit.gap_min, visit.gap_max = min(visit.gap_min, gap), max(visit.gap_max, gap)
                visit.attention += np.log1p(gap / 30_000)
            if rows[at].kind == CART:
                if visit.carts == 0:
                    visit.before_cart = rows[at].ts - rows[start].ts
                visit.carts += 1
                visit.after_cart = rows[stop - 1].ts - rows[at].ts
                visit.clicks_after_cart = stop - 1 - at
        visit.gap_mean = visit.duration / max(stop - start - 1, 1)


@kernel
def fill_positions(asked: Interests, visits: Array, items: Array) -> None:
    """Fill how the visit's attention was shared among its items."""
    for index in range(len(visits)):
        outline, visit = asked.visits[index], visits[index]
        for at in range(outline.start, outline.stop):
            interest, item = asked.items[at], items[at]
            item.item_carts, item.item_returns = interest.carts, interest.stays - 1
            item.click_share = (interest.clicks + interest.carts) / outline.length
            item.dwell_share = item.dwell / max(visit.duration, 1)
            item.span = interest.last_at - interest.first_at
            item.since = visit.duration - np.float32(interest.last_at)
            item.first_place = interest.first_place
            item.from_end = outline.length - 1 - interest.last_place
            alike, is_first = 0, True
            for other in range(outline.start, outline.stop):
                if asked.items[other].category == interest.category:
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
def _shrunk(hits: float, tries: float, prior: float) -> float:
    return (hits + PRIOR_VISITS * prior) / (tries + PRIOR_VISITS)


@kernel
def _nested(hits: tuple[float, float, float], tries: tuple[float, float, float]) -> float:
    """Shrink an item's rate toward its category's, and that toward the shop's."""
    return _shrunk(hits[0], tries[0], _shrunk(hits[1], tries[1], _shrunk(hits[2], tries[2], 0.0)))


@kernel
def fill_rates(asked: Interests, known: Known, visits: Array, items: Array) -> None:
    """Fill what earlier visits did with the items. `sells` is of the item, `wins` of anything."""
    for index in range(len(visits)):
        outline, visit, shop = asked.visits[index], visits[index], known.shop[index]
        shop_sells = _shrunk(shop.recent_bought[WEEKS], shop.recent_clicked[WEEKS], 0.0)
        shop_wins = _shrunk(shop.recent_won[WEEKS], shop.recent_clicked[WEEKS], 0.0)
        lately = _shrunk(shop.recent_won[HOURS], shop.recent_clicked[HOURS], shop_wins)
        visit.shop_trend = lately / shop_wins if shop_wins else 1.0
        recent_share = (shop.recent_clicked[DAYS] + 1) / (shop.recent_clicked[WEEKS] + 1)
        each, total, visit.wins_min = 1 / visit.distinct, 0.0, 1.0
        for at in range(outline.start, outline.stop):
            interest, item = asked.items[at], items[at]
            own, category = known.items[at], known.categories[at]
            tries, category_tries = own.recent_clicked, category.recent_clicked[WEEKS]

            item.category_sells = _shrunk(category.recent_bought[WEEKS], category_tries, shop_sells)
            sells = _shrunk(own.recent_bought[WEEKS], tries[WEEKS], float(item.category_sells))
            sells_2d = _shrunk(own.recent_bought[DAYS], tries[DAYS], sells)
            item.sells, item.sells_2d = sells, sells_2d
            item.sells_6h = _shrunk(own.recent_bought[HOURS], tries[HOURS], sells_2d)
            category_wins = _shrunk(category.recent_won[WEEKS], category_tries, shop_wins)
            wins = _shrunk(own.recent_won[WEEKS], tries[WEEKS], category_wins)
            wins_2d = _shrunk(own.recent_won[DAYS], tries[DAYS], wins)
            item.wins, item.chosen = wins, sells / wins if wins else 0.0
            item.popularity = tries[WEEKS] / (shop.recent_clicked[WEEKS] + 1)
            item.sells_share = sells * (interest.clicks + interest.carts)
            total += item.sells_share

            visit.sells_6h_max = max(visit.sells_6h_max, item.sells_6h)
            visit.sells_2d_max = max(visit.sells_2d_max, item.sells_2d)
            visit.sells_max = max(visit.sells_max, item.sells)
            visit.sells_mean += each * sells
            visit.sells_repeats += sells * max(interest.clicks - 1, 0)
            visit.wins_6h_mean += each * _shrunk(own.recent_won[HOURS], tries[HOURS], wins_2d)
            visit.wins_2d_mean += each * wins_2d
            visit.wins_mean += each * wins
            visit.wins_max, visit.wins_min = max(visit.wins_max, wins), min(visit.wins_min, wins)
            visit.category_sells_mean += each * item.category_sells
            visit.category_wins_mean += each * category_wins
            visit.popularity_mean += each * item.popularity
            visit.trend_mean += each * _shrunk(tries[DAYS] / recent_share, tries[WEEKS], 1.0)

            clicked = (float(own.clicked), float(category.clicked), float(shop.clicked))
            carted = (float(own.carted), float(category.carted), float(shop.carted))
            repeated = (float(own.repeated), float(category.repeated), float(shop.repeated))
            visit.usual_dwell_mean += each * _nested(
                (own.dwell, category.dwell, shop.dwell), clicked
            )
            visit.usual_repeats_mean += each * _nested(repeated, clicked)
            visit.cart_rate_mean += each * _nested(carted, clicked)
            if interest.clicks > 1:
                won = (
                    float(own.repeated_won),
                    float(category.repeated_won),
                    float(shop.repeated_won),
                )
                visit.repeat_wins_max = max(visit.repeat_wins_max, _nested(won, repeated))
            if interest.carts:
                won = (float(own.carted_won), float(category.carted_won), float(shop.carted_won))
                visit.cart_wins_max = max(visit.cart_wins_max, _nested(won, carted))
            if at == outline.start:
                visit.first_wins = wins
            if item.is_last:
                won = (float(own.left_won), float(category.left_won), float(shop.left_won))
                left = (float(own.left), float(category.left), float(shop.left))
                visit.last_sells, visit.last_wins = sells, wins
                visit.last_exit_wins = _nested(won, left)
        for at in range(outline.start, outline.stop):
            items[at].sells_share = items[at].sells_share / total if total else each
