"""The features that say what the visitor did before this visit."""

from willbuy.engine.counts.tables import Lookup
from willbuy.engine.features.group import NEVER, Feature, Group
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import Spans
from willbuy.schemas.times import SECOND

_VISIT = (
    Feature(
        "away",
        "time since the visitor's last click before this visit",
        "ago",
        "came back after {}",
        "no earlier visit is known",
    ),
    Feature("known_for", "time since the visitor's first click", "ms", like="earlier_visits"),
    Feature(
        "since_cart",
        "time since the visitor last added to a cart",
        "ago",
        "put something in the cart {} before this visit",
        "no cart in earlier visits",
    ),
    Feature(
        "since_buy",
        "time since the visitor last bought",
        "ago",
        "bought {} before this visit",
        "has not bought before",
    ),
    Feature(
        "cart_left",
        "the visitor's last cart was not bought",
        "flag",
        "left a cart behind earlier",
        "no cart left behind",
    ),
    Feature(
        "earlier_visits",
        "the visitor's earlier visits",
        "number",
        "{} earlier visit{s}",
        "no earlier visit is known",
    ),
    Feature("earlier_clicks", "clicks in earlier visits", like="earlier_visits"),
    Feature("earlier_carts", "additions to the cart in earlier visits", like="since_cart"),
    Feature("earlier_orders", "earlier visits that bought", like="since_buy"),
    Feature(
        "previous_clicks",
        "clicks in the previous visit",
        "number",
        "{} click{s} in the previous visit",
        "no earlier visit is known",
    ),
    Feature("previous_carts", "additions to the cart in the previous visit", like="since_cart"),
    Feature(
        "previous_checkouts",
        "checkout steps in the previous visit",
        "number",
        "reached the checkout in the previous visit",
        "no checkout in a previous visit",
    ),
    Feature(
        "visit_number",
        "which visit it is, by the tracker's count",
        "number",
        "visit number {}",
        "the tracker gave no visit number",
    ),
    Feature(
        "tracked_for",
        "time since the tracker first saw the visitor",
        "ms",
        "first seen {} before the first product view",
        "first seen just now",
    ),
)


def _fill(found: Lookup, visits: Array, items: Array) -> None:
    _fill_visitor(found.visits.spans, found.visits.events.rows, found.visitors, visits)


VISITOR = Group("The visitor", _fill, _VISIT)


@kernel
def _fill_visitor(spans: Spans, rows: Rows, visitors: Array, visits: Array) -> None:
    for index in range(len(spans)):
        span, past, visit = spans[index], visitors[index], visits[index]
        visit.away, visit.since_cart = _ago(span.first, past.last), _ago(span.first, past.cart)
        # A buy from during the visit may be its own, which came before its late clicks.
        is_earlier = past.buy < span.first // SECOND
        visit.since_buy = _ago(span.first, past.buy if is_earlier else 0)
        visit.known_for = _ago(span.first, past.first) if past.first else 0
        visit.earlier_visits, visit.earlier_orders = past.visits, past.orders - (not is_earlier)
        visit.earlier_clicks, visit.earlier_carts = past.clicks, past.carts
        visit.previous_clicks, visit.previous_carts = past.last_clicks, past.last_carts
        visit.previous_checkouts = past.last_checkouts
        for at in range(span.context_start, span.context_stop):
            other, away = rows[at], float(rows[at].other_seconds) * SECOND
            # The visitor came over from another session, whose visit is not counted yet.
            if other.other_clicks and other.ts == span.first and away + 2 * SECOND < visit.away:
                visit.away, visit.known_for = away, max(visit.known_for, away)
                visit.since_cart = away if other.other_carts else visit.since_cart
                visit.since_buy = away if other.other_buys else visit.since_buy
                visit.earlier_visits += 1
                visit.earlier_orders += other.other_buys > 0
                visit.earlier_clicks += other.other_clicks
                visit.earlier_carts += other.other_carts
                visit.previous_clicks, visit.previous_carts = other.other_clicks, other.other_carts
        visit.cart_left = visit.since_cart < visit.since_buy
        opener = rows[span.start]
        visit.visit_number = opener.visit_number
        visit.tracked_for = max(span.first - opener.first_seen, 0) if opener.first_seen else 0


@kernel
def _ago(now: int, seconds: int) -> float:
    return min(max(now - float(seconds) * SECOND, 0.0), NEVER) if seconds else NEVER
