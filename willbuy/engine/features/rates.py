"""The features that say what earlier visits did with a visit's items.

`sells` is the share of an item's visitors who bought it, and `wins` of those who bought anything.
"""

import numpy as np

from willbuy.engine.counts.tallies import CountsLookup
from willbuy.engine.counts.visit_items import VisitItems
from willbuy.engine.kernel import Array, kernel

HOURS, DAYS, WEEKS = range(3)  # places in HALF_LIVES
PRIOR_VISITS = 20.0
"""A rate is shrunk toward the level above as if that had been seen in this many visits."""


@kernel
def _shrunk(hits: float, tries: float, prior: float) -> float:
    return (hits + PRIOR_VISITS * prior) / (tries + PRIOR_VISITS)


@kernel
def _lasting_sells(tally: np.record, prior: float) -> float:
    """Give an item's all-time rate, weighted by those of its visits that have faded."""
    faded = max(tally.clicked - tally.recent_clicked[WEEKS], 0.0)
    rate = min(tally.bought / max(float(tally.clicked), 1.0), 1.0)  # Some buy without a click.
    return _shrunk(rate * faded, faded, prior)


@kernel
def fill_recent_rates(
    to_score: VisitItems, known: CountsLookup, visits: Array, items: Array
) -> None:
    """Shrink hours toward days, days toward weeks, and that toward the category and the shop.

    As recent counts fade, the all-time rates of the item and of the shop take their place.
    """
    for index in range(len(visits)):
        summary, visit, shop = to_score.visits[index], visits[index], known.shop[index]
        always_sells = _shrunk(float(shop.bought), float(shop.clicked), 0.0)
        always_wins = max(_shrunk(float(shop.entered_won), float(shop.entered), 0.0), always_sells)
        shop_sells = _shrunk(shop.recent_bought[WEEKS], shop.recent_clicked[WEEKS], always_sells)
        shop_wins = _shrunk(shop.recent_won[WEEKS], shop.recent_clicked[WEEKS], always_wins)
        lately = _shrunk(shop.recent_won[HOURS], shop.recent_clicked[HOURS], shop_wins)
        visit.shop_trend = lately / shop_wins if shop_wins else 1.0
        recent_share = (shop.recent_clicked[DAYS] + 1) / (shop.recent_clicked[WEEKS] + 1)
        each, total, visit.wins_min = 1 / visit.distinct, 0.0, 1.0
        for at in range(summary.start, summary.stop):
            visit_item, item = to_score.items[at], items[at]
            own, category = known.items[at], known.categories[at]
            tries, category_tries = own.recent_clicked, category.recent_clicked[WEEKS]

            item.category_sells = _shrunk(category.recent_bought[WEEKS], category_tries, shop_sells)
            lasting = _lasting_sells(own, float(item.category_sells))
            sells = _shrunk(own.recent_bought[WEEKS], tries[WEEKS], lasting)
            sells_2d = _shrunk(own.recent_bought[DAYS], tries[DAYS], sells)
            item.sells, item.sells_2d = sells, sells_2d
            item.sells_6h = _shrunk(own.recent_bought[HOURS], tries[HOURS], sells_2d)
            category_wins = _shrunk(category.recent_won[WEEKS], category_tries, shop_wins)
            # No all-time wins are counted, so the buys of other items are the category's.
            lasting_wins = min(lasting + category_wins - item.category_sells, 1.0)
            wins = _shrunk(own.recent_won[WEEKS], tries[WEEKS], lasting_wins)
            wins_2d = _shrunk(own.recent_won[DAYS], tries[DAYS], wins)
            item.wins, item.chosen = wins, sells / wins if wins else 0.0
            item.popularity = tries[WEEKS] / (shop.recent_clicked[WEEKS] + 1)
            item.sells_share = sells * (visit_item.clicks + visit_item.carts)
            total += item.sells_share

            visit.sells_6h_max = max(visit.sells_6h_max, item.sells_6h)
            visit.sells_2d_max = max(visit.sells_2d_max, item.sells_2d)
            visit.sells_max = max(visit.sells_max, item.sells)
            visit.sells_mean += each * sells
            visit.sells_repeats += sells * max(visit_item.clicks - 1, 0)
            visit.wins_6h_mean += each * _shrunk(own.recent_won[HOURS], tries[HOURS], wins_2d)
            visit.wins_2d_mean += each * wins_2d
            visit.wins_mean += each * wins
            visit.wins_max, visit.wins_min = max(visit.wins_max, wins), min(visit.wins_min, wins)
            visit.category_sells_mean += each * item.category_sells
            visit.category_wins_mean += each * category_wins
            visit.popularity_mean += each * item.popularity
            visit.trend_mean += each * _shrunk(tries[DAYS] / recent_share, tries[WEEKS], 1.0)
            if at == summary.start:
                visit.first_wins = wins
            if item.is_last:
                visit.last_sells, visit.last_wins = sells, wins
        for at in range(summary.start, summary.stop):
            items[at].sells_share = items[at].sells_share / total if total else each


@kernel
def fill_habits(to_score: VisitItems, known: CountsLookup, visits: Array, items: Array) -> None:
    """Fill how visitors usually behave on the items, and how often that ends in a buy."""
    for index in range(len(visits)):
        summary, visit = to_score.visits[index], visits[index]
        each = 1 / visit.distinct
        for at in range(summary.start, summary.stop):
            levels = known.shop[index], known.categories[at], known.items[at]
            dwell = repeats = carts = repeat_wins = cart_wins = 0.0
            entries = entry_wins = exits = exit_wins = 0.0
            for tally in levels:  # Each is shrunk toward the level above.
                clicked = float(tally.clicked)
                dwell = _shrunk(tally.dwell, clicked, dwell)
                repeats = _shrunk(float(tally.repeated), clicked, repeats)
                carts = _shrunk(float(tally.carted), clicked, carts)
                entries = _shrunk(float(tally.entered), clicked, entries)
                exits = _shrunk(float(tally.left), clicked, exits)
                repeat_wins = _shrunk(float(tally.repeated_won), float(tally.repeated), repeat_wins)
                cart_wins = _shrunk(float(tally.carted_won), float(tally.carted), cart_wins)
                entry_wins = _shrunk(float(tally.entered_won), float(tally.entered), entry_wins)
                exit_wins = _shrunk(float(tally.left_won), float(tally.left), exit_wins)
            visit.usual_dwell_mean += each * dwell
            visit.usual_repeats_mean += each * repeats
            visit.cart_rate_mean += each * carts
            if to_score.items[at].clicks > 1:
                visit.repeat_wins_max = max(visit.repeat_wins_max, repeat_wins)
            if to_score.items[at].carts:
                visit.cart_wins_max = max(visit.cart_wins_max, cart_wins)
            if at == summary.start:
                visit.first_entries, visit.first_entry_wins = entries, entry_wins
            if items[at].is_last:
                visit.last_exits, visit.last_exit_wins = exits, exit_wins
