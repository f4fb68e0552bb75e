"""Which kinds of event a visit holds. Training and the live check of the event mix share this."""

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.visits import Visits


def kinds_in(visits: Visits) -> Array:
    """Give a number for each visit, with bit k set if it holds an event of the kind with code k."""
    rows = visits.own_events().rows
    bits = (rows["origin"] == 0) << rows["kind"].astype(np.int32)  # Link rows are not the shop's.
    kinds: Array = np.bitwise_or.reduceat(bits, np.cumsum(visits.sizes) - visits.sizes)
    return kinds
