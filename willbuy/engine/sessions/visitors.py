"""Who made each visit, as its own rows tell it."""

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import Spans, Visits

VISITOR = np.dtype(
    [
        ("user", "<i8"),  # 0 where none is known
        ("origin", "<i8"),  # the first session linked to that user, else the visit's own
        ("user_row", "<i8"),  # the latest row that names the user, or -1
    ]
)


def visitors_of(visits: Visits) -> Array:
    """Give a VISITOR for each visit."""
    return _visitors(visits.spans, visits.events.rows)


@kernel
def _visitors(spans: Spans, rows: Rows) -> Array:
    visitors = np.empty(len(spans), VISITOR)
    for index in range(len(spans)):
        span, visitor, latest = spans[index], visitors[index], -1
        for start, stop in (
            (span.start, span.split),
            (span.buys_start, span.stop),
            (span.context_start, span.context_stop),
        ):
            for at in range(start, stop):
                if rows[at].user and (latest < 0 or rows[at].ts >= rows[latest].ts):
                    latest = at
        visitor.user = 0 if latest < 0 else rows[latest].user
        visitor.origin, visitor.user_row = span.session, latest
        for at in range(span.context_start, span.context_stop):
            if rows[at].origin and rows[at].user == visitor.user:
                visitor.origin = rows[at].origin
    return visitors
