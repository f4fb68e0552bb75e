"""Every feature, declared once. Column order, the docs' tables and reasons come from here."""

from typing import Literal, NamedTuple

import numpy as np

from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND

DEFINITION = 1
"""Raise it when a feature's value changes: models trained on the old values are then refused."""

Unit = Literal["number", "hour", "ms", "share", "flag"]
_TIME_UNITS = ((DAY, "days"), (HOUR, "h"), (MINUTE, "min"))


class Feature(NamedTuple):
    name: str
    meaning: str
    unit: Unit = "number"

    def phrase(self, value: float) -> str:
        """Say what a value means."""
        if self.unit == "flag":
            shown = "yes" if value else "no"
        elif self.unit == "share":
            shown = f"{value:.1%}"
        elif self.unit == "hour":
            shown = f"{int(value):02}:{int(value % 1 * 60):02}"
        elif self.unit == "ms":
            size, unit = next((each for each in _TIME_UNITS if value >= 2 * each[0]), (SECOND, "s"))
            shown = f"{value / size:.0f} {unit}"
        else:
            shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{self.meaning}: {shown}"


_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

PAPER_VISIT = (
    Feature("duration", "length of the visit", "ms"),
    Feature("clicks", "clicks"),
    Feature("distinct", "distinct items"),
    Feature("dwell_max", "most time spent on one item", "ms"),
    Feature("dwell_entropy", "spread of the time over the items (entropy)"),
    Feature("twice", "items clicked twice"),
    Feature("thrice", "items clicked three times or more"),
    Feature("uncategorised", "items with no category"),
    Feature("offers", "items on special offer"),
    Feature("regular", "items of categories 1 to 12"),
    Feature("clicked_sum", "earlier visits to its items"),
    Feature("ever_bought", "items that have sold before"),
    Feature("bought_sum", "earlier sales of its items"),
    Feature("bought_clicks_sum", "earlier sales of its items, weighted by clicks"),
    Feature("rate_max", "best all-time buy rate among its items", "share"),
    Feature("rate_sum", "sum of its items' all-time buy rates"),
    Feature("rate_clicks_sum", "sum of its items' all-time buy rates, weighted by clicks"),
    Feature("last_clicked", "earlier visits to the last item"),
    Feature("last_rate_clicks", "the last item's all-time buy rate times its clicks"),
    Feature("alike_sum", "how often its items are clicked together, summed over pairs"),
    Feature("alike_clicks_sum", "how often its items are clicked together, weighted by clicks"),
    Feature("alike_max", "how often its closest two items are clicked together"),
    Feature("alike_clicks_max", "the closest two items' similarity, weighted by clicks"),
    Feature("alike_std", "variation in how often its items are clicked together"),
    *(Feature(day.lower(), f"began on a {day} (UTC)", "flag") for day in _DAYS),
    *(
        Feature(f"from_{hour}h", f"began between {hour}:00 and {hour + 4}:00 UTC", "flag")
        for hour in range(0, 24, 4)
    ),
)

OWN_VISIT = (
    Feature("hour", "hour of the first click (UTC)", "hour"),
    Feature("gap_first", "time between the first two clicks", "ms"),
    Feature("gap_last", "time between the last two clicks", "ms"),
    Feature("gap_mean", "mean time between clicks", "ms"),
    Feature("gap_min", "shortest time between clicks", "ms"),
    Feature("gap_max", "longest time between clicks", "ms"),
    Feature("gap_std", "unevenness of the time between clicks (deviation of log seconds)"),
    Feature("hasty", "clicks within 3 seconds of the one before"),
    Feature("attention", "time spent, with long pauses counting for little"),
    Feature("clicks_max", "most clicks on one item"),
    Feature("repeats", "clicks on items already seen"),
    Feature("returns", "returns to an item after another"),
    Feature("reloads", "clicks on the same item as the click before"),
    Feature("variety", "distinct items for each click", "share"),
    Feature("switches", "moves to another category"),
    Feature("span_max", "longest time from first to last click on one item", "ms"),
    Feature("last_clicks", "clicks on the last item"),
    Feature("last_dwell", "time spent on the last item", "ms"),
    Feature("categories", "distinct categories"),
    Feature("sells_6h_max", "best buy rate among its items in the last hours", "share"),
    Feature("sells_2d_max", "best buy rate among its items in the last days", "share"),
    Feature("sells_max", "best buy rate among its items in the last weeks", "share"),
    Feature("sells_mean", "mean buy rate of its items in the last weeks", "share"),
    Feature("sells_repeats", "its items' recent buy rates, summed over repeated clicks"),
    Feature("last_sells", "the last item's buy rate in the last weeks", "share"),
    Feature("wins_6h_mean", "share of its items' visitors who bought in the last hours", "share"),
    Feature("wins_2d_mean", "share of its items' visitors who bought in the last days", "share"),
    Feature("wins_mean", "share of its items' visitors who bought in the last weeks", "share"),
    Feature("wins_max", "share of its best item's visitors who bought", "share"),
    Feature("wins_min", "share of its worst item's visitors who bought", "share"),
    Feature("first_wins", "share of the first item's visitors who bought", "share"),
    Feature("last_wins", "share of the last item's visitors who bought", "share"),
    Feature("first_entry_wins", "share of visits starting on the first item that bought", "share"),
    Feature("first_entries", "share of the first item's visitors who start there", "share"),
    Feature("last_exits", "share of the last item's visitors who leave there", "share"),
    Feature("last_exit_wins", "share of visits ending on the last item that bought", "share"),
    Feature("repeat_wins_max", "best share of buyers among those who repeat its items", "share"),
    Feature("category_sells_mean", "mean buy rate of its categories", "share"),
    Feature("category_wins_mean", "share of its categories' visitors who bought", "share"),
    Feature("popularity_mean", "its items' mean share of the shop's recent clicks", "share"),
    Feature("trend_mean", "its items' popularity in the last days against the last weeks"),
    Feature("usual_dwell_mean", "how long visitors usually stay on its items (log seconds)"),
    Feature("usual_repeats_mean", "share of its items' visitors who click them again", "share"),
    Feature("shop_trend", "the shop's buy rate in the last hours against the last weeks"),
    Feature("first_quiet", "time since the previous visit to the first item", "ms"),
    Feature("top_quiet", "time since the previous visit to the most clicked item", "ms"),
    Feature("quiet_min", "shortest time since a previous visit to one of its items", "ms"),
    Feature("carts", "additions to the cart"),
    Feature("carted", "distinct items in the cart"),
    Feature("before_cart", "time before the first addition to the cart", "ms"),
    Feature("after_cart", "time since the last addition to the cart", "ms"),
    Feature("clicks_after_cart", "clicks since the last addition to the cart"),
    Feature("cart_wins_max", "share of carts with its best carted item that were bought", "share"),
    Feature("cart_rate_mean", "share of its items' visitors who put them in the cart", "share"),
)

PAPER_ITEM = (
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

OWN_ITEM = (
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
    Feature("sells_6h", "buy rate in the last hours", "share"),
    Feature("sells_2d", "buy rate in the last days", "share"),
    Feature("sells", "buy rate in the last weeks", "share"),
    Feature("sells_share", "its share of the visit's buy rates, weighted by clicks", "share"),
    Feature("wins", "share of its visitors who bought anything", "share"),
    Feature("chosen", "share of its buying visitors who bought this item", "share"),
    Feature("category_sells", "its category's buy rate", "share"),
    Feature("popularity", "share of the shop's recent clicks", "share"),
    Feature("quiet", "time since the previous visit to it", "ms"),
)

VISIT_FEATURES = PAPER_VISIT + OWN_VISIT
ITEM_FEATURES = PAPER_ITEM + OWN_ITEM
FEATURES = {feature.name: feature for feature in VISIT_FEATURES + ITEM_FEATURES}

VISIT_ROW = np.dtype([(feature.name, "<f4") for feature in VISIT_FEATURES])
ITEM_ROW = np.dtype([(feature.name, "<f4") for feature in ITEM_FEATURES])


def names(features: tuple[Feature, ...]) -> tuple[str, ...]:
    return tuple(feature.name for feature in features)
