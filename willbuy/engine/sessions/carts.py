"""What is in a visit's cart."""

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import Spans, Visits
from willbuy.schemas.events import CART, UNCART

_MAX_REMOVALS = 1000  # A visit with more is a bot's, and only its latest ones are applied.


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
