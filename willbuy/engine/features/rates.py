"""The features that say what earlier visits did with a visit's items.

`sells` is the share of an item's visitors who bought it, and `wins` of those who bought anything.
"""

import numpy as np

from willbuy.engine.counts.tables import Lookup
from willbuy.engine.counts.tallies import CountsLookup
from willbuy.engine.counts.visit_items import VisitItems
from willbuy.engine.features.group import Feature, Group
from willbuy.engine.kernel import Array, kernel

HOURS, DAYS, WEEKS = range(3)  # places in HALF_LIVES
PRIOR_VISITS = 20.0
"""A rate is shrunk toward the level above as if that had been seen in this many visits."""

_VISIT = (
    Feature(
        "sells_6h_max", "best buy rate among its items in the last hours", "share", like="wins_mean"
    ),
    Feature(
        "sells_2d_max", "best buy rate among its items in the last days", "share", like="wins_mean"
    ),
    Feature(
        "sells_max", "best buy rate among its items in the last weeks", "share", like="wins_mean"
    ),
    Feature(
        "sells_mean", "mean buy rate of its items in the last weeks", "share", like="wins_mean"
    ),
    Feature(
        "sells_repeats", "its items' recent buy rates, summed over repeated clicks", like="repeats"
    ),
    Feature("last_sells", "the last item's buy rate in the last weeks", "share", like="wins_mean"),
    Feature(
        "wins_6h_mean",
        "share of its items' visitors who bought in the last hours",
        "share",
        like="wins_mean",
    ),
    Feature(
        "wins_2d_mean",
        "share of its items' visitors who bought in the last days",
        "share",
        like="wins_mean",
    ),
    Feature(
        "wins_mean",
        "share of its items' visitors who bought in the last weeks",
        "share",
        "{} of those who view these products buy",
    ),
    Feature("wins_max", "share of its best item's visitors who bought", "share", like="wins_mean"),
    Feature("wins_min", "share of its worst item's visitors who bought", "share", like="wins_mean"),
    Feature(
        "first_wins", "share of the first item's visitors who bought", "share", like="wins_mean"
    ),
    Feature("last_wins", "share of the last item's visitors who bought", "share", like="wins_mean"),
    Feature(
        "first_entry_wins",
        "share of visits starting on the first item that bought",
        "share",
        "{} of the visits that start on this product buy",
    ),
    Feature(
        "first_entries",
        "share of the first item's visitors who start there",
        "share",
        like="first_entry_wins",
    ),
    Feature(
        "last_exits",
        "share of the last item's visitors who leave there",
        "share",
        "{} of the last product's visitors leave there",
    ),
    Feature(
        "last_exit_wins",
        "share of visits ending on the last item that bought",
        "share",
        like="wins_mean",
    ),
    Feature(
        "repeat_wins_max",
        "best share of buyers among those who repeat its items",
        "share",
        like="repeats",
    ),
    Feature(
        "category_sells_mean", "mean buy rate of its categories", "share", like="category_wins_mean"
    ),
    Feature(
        "category_wins_mean",
        "share of its categories' visitors who bought",
        "share",
        "{} of those who browse these categories buy",
    ),
    Feature(
        "popularity_mean",
        "its items' mean share of the shop's recent clicks",
        "share",
        "these products draw {} of the shop's views",
    ),
    Feature(
        "trend_mean",
        "its items' popularity in the last days against the last weeks",
        like="popularity_mean",
    ),
    Feature(
        "usual_dwell_mean",
        "how long visitors usually stay on its items (log seconds)",
        like="usual_repeats_mean",
    ),
    Feature(
        "usual_repeats_mean",
        "share of its items' visitors who click them again",
        "share",
        "{} of these products' visitors look at them again",
    ),
    Feature(
        "shop_trend",
        "the shop's buy rate in the last hours against the last weeks",
        "ratio",
        "the shop sells at {} times its usual rate just now",
    ),
    Feature(
        "cart_wins_max",
        "share of carts with its best carted item that were bought",
        "share",
        like="carts",
    ),
    Feature(
        "cart_rate_mean",
        "share of its items' visitors who put them in the cart",
        "share",
        "{} of these products' visitors put them in the cart",
    ),
)

_ITEM = (
    Feature("sells_6h", "buy rate in the last hours", "share"),
    Feature("sells_2d", "buy rate in the last days", "share"),
    Feature("sells", "buy rate in the last weeks", "share"),
    Feature("sells_share", "its share of the visit's buy rates, weighted by clicks", "share"),
    Feature("wins", "share of its visitors who bought anything", "share"),
    Feature("chosen", "share of its buying visitors who bought this item", "share"),
    Feature("category_sells", "its category's buy rate", "share"),
    Feature("popularity", "share of the shop's recent clicks", "share"),
)


def _fill(found: Lookup, visits: Array, items: Array) -> None:
    _fill_recent_rates(found.items, found.item_counts, visits, items)
    _fill_habits(found.items, found.item_counts, visits, items)


RATES = Group("What earlier visits did with the items", _fill, _VISIT, _ITEM)


@kernel
def shrunk(hits: float, tries: float, prior: float) -> float:
    return (hits + PRIOR_VISITS * prior) / (tries + PRIOR_VISITS)


@kernel
def _lasting_sells(tally: np.record, prior: float) -> float:
    """Give an item's all-time rate, weighted by those of its visits that have faded."""
    faded = max(tally.clicked - tally.recent_clicked[WEEKS], 0.0)
    rate = min(tally.bought / max(float(tally.clicked), 1.0), 1.0)  # Some buy without a click.
    return shrunk(rate * faded, faded, prior)


@kernel
def _fill_recent_rates(
    to_score: VisitItems, counts: CountsLookup, visits: Array, items: Array
) -> None:
    """Shrink hours toward days, days toward weeks, and that toward the category and the shop.

    As recent counts fade, the all-time rates of the item and of the shop take their place.
    """
    for index in range(len(visits)):
        summary, visit, shop = to_score.visits[index], visits[index], counts.shop[index]
        always_sells = shrunk(float(shop.bought), float(shop.clicked), 0.0)
        always_wins = max(shrunk(float(shop.entered_won), float(shop.entered), 0.0), always_sells)
        shop_sells = shrunk(shop.recent_bought[WEEKS], shop.recent_clicked[WEEKS], always_sells)
        shop_wins = shrunk(shop.recent_won[WEEKS], shop.recent_clicked[WEEKS], always_wins)
        lately = shrunk(shop.recent_won[HOURS], shop.recent_clicked[HOURS], shop_wins)
        visit.shop_trend = lately / shop_wins if shop_wins else 1.0
        recent_share = (shop.recent_clicked[DAYS] + 1) / (shop.recent_clicked[WEEKS] + 1)
        each, total, visit.wins_min = 1 / visit.distinct, 0.0, 1.0
        for at in range(summary.start, summary.stop):
            visit_item, item = to_score.items[at], items[at]
            own, category = counts.items[at], counts.categories[at]
            tries, category_tries = own.recent_clicked, category.recent_clicked[WEEKS]

            item.category_sells = shrunk(category.recent_bought[WEEKS], category_tries, shop_sells)
            lasting = _lasting_sells(own, float(item.category_sells))
            sells = shrunk(own.recent_bought[WEEKS], tries[WEEKS], lasting)
            sells_2d = shrunk(own.recent_bought[DAYS], tries[DAYS], sells)
            item.sells, item.sells_2d = sells, sells_2d
            item.sells_6h = shrunk(own.recent_bought[HOURS], tries[HOURS], sells_2d)
            category_wins = shrunk(category.recent_won[WEEKS], category_tries, shop_wins)
            # No all-time wins are counted, so the buys of other items are the category's.
            lasting_wins = min(lasting + category_wins - item.category_sells, 1.0)
            wins = shrunk(own.recent_won[WEEKS], tries[WEEKS], lasting_wins)
            wins_2d = shrunk(own.recent_won[DAYS], tries[DAYS], wins)
            item.wins, item.chosen = wins, sells / wins if wins else 0.0
            item.popularity = tries[WEEKS] / (shop.recent_clicked[WEEKS] + 1)
            item.sells_share = sells * (visit_item.clicks + visit_item.carts)
            total += item.sells_share

            visit.sells_6h_max = max(visit.sells_6h_max, item.sells_6h)
            visit.sells_2d_max = max(visit.sells_2d_max, item.sells_2d)
            visit.sells_max = max(visit.sells_max, item.sells)
            visit.sells_mean += each * sells
            visit.sells_repeats += sells * max(visit_item.clicks - 1, 0)
            visit.wins_6h_mean += each * shrunk(own.recent_won[HOURS], tries[HOURS], wins_2d)
            visit.wins_2d_mean += each * wins_2d
            visit.wins_mean += each * wins
            visit.wins_max, visit.wins_min = max(visit.wins_max, wins), min(visit.wins_min, wins)
            visit.category_sells_mean += each * item.category_sells
            visit.category_wins_mean += each * category_wins
            visit.popularity_mean += each * item.popularity
            visit.trend_mean += each * shrunk(tries[DAYS] / recent_share, tries[WEEKS], 1.0)
            if at == summary.start:
                visit.first_wins = wins
            if item.is_last:
                visit.last_sells, visit.last_wins = sells, wins
        for at in range(summary.start, summary.stop):
            items[at].sells_share = items[at].sells_share / total if total else each


@kernel
def _fill_habits(to_score: VisitItems, counts: CountsLookup, visits: Array, items: Array) -> None:
    """Fill how visitors usually behave on the items, and how often that ends in a buy."""
    for index in range(len(visits)):
        summary, visit = to_score.visits[index], visits[index]
        each = 1 / visit.distinct
        for at in range(summary.start, summary.stop):
            levels = counts.shop[index], counts.categories[at], counts.items[at]
            dwell = repeats = carts = repeat_wins = cart_wins = 0.0
            entries = entry_wins = exits = exit_wins = 0.0
            for tally in levels:  # Each is shrunk toward the level above.
                clicked = float(tally.clicked)
                dwell = shrunk(tally.dwell, clicked, dwell)
                repeats = shrunk(float(tally.repeated), clicked, repeats)
                carts = shrunk(float(tally.carted), clicked, carts)
                entries = shrunk(float(tally.entered), clicked, entries)
                exits = shrunk(float(tally.left), clicked, exits)
                repeat_wins = shrunk(float(tally.repeated_won), float(tally.repeated), repeat_wins)
                cart_wins = shrunk(float(tally.carted_won), float(tally.carted), cart_wins)
                entry_wins = shrunk(float(tally.entered_won), float(tally.entered), entry_wins)
                exit_wins = shrunk(float(tally.left_won), float(tally.left), exit_wins)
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
