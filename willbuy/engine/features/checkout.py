"""The features of removals and checkout steps, and of the orders that an open visit has placed."""

from willbuy.engine.counts.tables import Lookup
from willbuy.engine.features.group import NEVER, Feature, Group
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.labels import ONE_ORDER
from willbuy.engine.sessions.visits import Spans
from willbuy.schemas.events import CART, CHECKOUT, UNCART

_STEPS = (
    Feature(
        "checkouts",
        "checkout steps",
        "number",
        "took {} checkout step{s}",
        "has not begun the checkout",
    ),
    Feature("since_checkout", "time since the last checkout step", "ago", like="checkouts"),
    Feature(
        "removals",
        "removals from the cart",
        "number",
        "took {} item{s} out of the cart",
        "took nothing out of the cart",
    ),
    Feature("carts_kept", "additions to the cart, less removals", like="carts"),
)

_ORDERS = (
    Feature(
        "orders", "orders so far", "number", "has placed {} order{s} in this visit", "no order yet"
    ),
    Feature("since_order", "time since the last order", "ms", "ordered {} ago", "has just ordered"),
    Feature(
        "clicks_after_order",
        "clicks since the last order",
        "number",
        "{} click{s} since the order",
        "no click since the order",
    ),
    Feature(
        "carts_after_order",
        "additions to the cart since the last order",
        "number",
        "filled the cart again after the order",
        "no new cart since the order",
    ),
    Feature(
        "checkouts_after_order",
        "checkout steps since the last order",
        "number",
        "is in the checkout again",
        "no new checkout since the order",
    ),
)


def _fill_steps(found: Lookup, visits: Array, items: Array) -> None:
    _count_steps(found.visits.spans, found.visits.events.rows, visits)


def _fill_orders(found: Lookup, visits: Array, items: Array) -> None:
    _count_orders(found.visits.spans, found.visits.events.rows, visits)


CHECKOUT_STEPS = Group("Removals and checkout steps", _fill_steps, _STEPS)
ORDERS = Group("An open visit's orders", _fill_orders, _ORDERS)
"""These stay 0 for a finished visit, whose buys are what its prediction is judged by."""


@kernel
def _count_steps(spans: Spans, rows: Rows, visits: Array) -> None:
    for index in range(len(spans)):
        span, visit = spans[index], visits[index]
        visit.since_checkout = NEVER
        for at in range(span.context_start, span.context_stop):
            visit.removals += rows[at].kind == UNCART
            if rows[at].kind == CHECKOUT:
                visit.checkouts += 1
                visit.since_checkout = max(max(span.now, span.last) - rows[at].ts, 0)
        visit.carts_kept = max(visit.carts - visit.removals, 0)


@kernel
def _count_orders(spans: Spans, rows: Rows, visits: Array) -> None:
    for index in range(len(spans)):
        span, visit, ordered = spans[index], visits[index], 0
        if not span.now or span.stop == span.buys_start:
            continue
        for at in range(span.buys_start, span.stop):
            visit.orders += rows[at].ts - ordered > ONE_ORDER
            ordered = rows[at].ts
        visit.since_order = span.now - ordered
        for at in range(span.start, span.split):
            visit.clicks_after_order += rows[at].ts > ordered
            visit.carts_after_order += rows[at].ts > ordered and rows[at].kind == CART
        for at in range(span.context_start, span.context_stop):
            visit.checkouts_after_order += rows[at].ts > ordered and rows[at].kind == CHECKOUT
