"""What is in a visit's cart."""

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import Spans, Visits
from willbuy.schemas.events import CART, UNCART

_MAX_REMOVALS = 1000  # A visit with more is a bot's, and only its latest ones are applied.
_MAX_PRICED = 1000


def rows_in_cart(visits: Visits) -> tuple[Array, Array]:
    """Give the additions to the cart whose item was not removed since: their visits, and rows."""
    return _rows_in_cart(visits.spans, visits.events.rows)


@kernel
def _rows_in_cart(spans: Spans, rows: Rows) -> tuple[Array, Array]:
    room = size = 0
    for index in range(len(spans)):
        room += spans[index].split - spans[index].start
    owners, found = np.empty(room, np.int64), np.empty(room, np.int64)
    removals = np.empty(_MAX_REMOVALS, np.int64)
    for index in range(len(spans)):
        span, count = spans[index], 0
        for at in range(span.context_stop - 1, span.context_start - 1, -1):
            if rows[at].kind == UNCART and count < _MAX_REMOVALS:
                removals[count] = at
                count += 1
        for at in range(span.start, span.split):
            if rows[at].kind == CART:
                owners[size], found[size], is_kept = index, at, True
                for number in range(count):
                    removal = rows[removals[number]]
                    is_kept &= removal.item != rows[at].item or removal.ts < rows[at].ts
                size += is_kept
    return owners[:size], found[:size]


def values_of(visits: Visits, bounds: Array, basket_rows: Array) -> Array:
    """Give what each visit's cart, or else its basket, is worth, or 0 where no price is known.

    Visit i's basket has the items of `basket_rows[bounds[i] : bounds[i + 1]]`.
    """
    owners, rows = rows_in_cart(visits)
    return _values(visits.spans, visits.events.rows, owners, rows, bounds, basket_rows)


@kernel
def _values(
    spans: Spans, rows: Rows, owners: Array, carted: Array, bounds: Array, basket_rows: Array
) -> Array:
    values, has_cart = np.zeros(len(spans)), np.zeros(len(spans), np.bool_)
    for number in range(len(owners)):
        row, index = rows[carted[number]], owners[number]
        price = row.price if row.price > 0 else _price(spans[index], rows, row.item)
        values[index] += price * (row.quantity if row.quantity > 0 else 1.0)
        has_cart[index] = True
    for index in np.flatnonzero(~has_cart):
        for at in basket_rows[bounds[index] : bounds[index + 1]]:
            values[index] += _price(spans[index], rows, rows[at].item)
    return values


@kernel
def _price(span: np.record, rows: Rows, item: int) -> float:
    """Give the latest price that one of a visit's first clicks has for an item."""
    for at in range(min(span.split, span.start + _MAX_PRICED) - 1, span.start - 1, -1):
        if rows[at].item == item and rows[at].price > 0:
            return float(rows[at].price)
    return 0.0
