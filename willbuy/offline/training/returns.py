"""Who comes back: of the visits that left without buying, whose visitor buys within 7 days."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Period
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.visitors import visitors_of
from willbuy.engine.sessions.visits import Visits
from willbuy.offline.training.examples import RETURNED, STAYED_AWAY, UNKNOWN
from willbuy.schemas.times import DAY

WITHIN = 7 * DAY


class Buyers:
    """Every buy of the history, with its session and its user."""

    def __init__(self, loose_buys: Events) -> None:
        rows = loose_buys.rows
        self._buys = [_frame(rows["session"], rows["user"], rows["ts"])]

    def add(self, visits: Visits) -> None:
        sizes = visits.spans["stop"] - visits.spans["buys_start"]
        rows, users = visits.buys().rows, visitors_of(visits)["user"].repeat(sizes)
        self._buys.append(_frame(rows["session"], users, rows["ts"]))

    def returned(self, visits: Visits, until: int, holes: Iterable[Period]) -> Array:
        """Label visits by the buys before `until`.

        A visit whose 7 days are not over by then, or touch a hole in the buy log, is UNKNOWN.
        """
        spans, buys = visits.spans, pl.concat(self._buys).sort("ts")
        lasts = spans["last"]
        left = _frame(spans["session"], visitors_of(visits)["user"], lasts + 1)
        left, has_returned = left.with_row_index().sort("ts"), np.zeros(len(spans), bool)
        for key in ("session", "user"):
            own = buys.filter(pl.col(key) != 0).select(key, "ts", is_found=True)
            next_buys = left.join_asof(
                own, on="ts", by=key, strategy="forward", tolerance=WITHIN, check_sortedness=False
            )
            has_returned[next_buys.filter("is_found")["index"].to_numpy()] = True
        is_known = (spans["stop"] == spans["buys_start"]) & (lasts + WITHIN < until)
        for start, stop in holes:
            is_known &= (lasts + WITHIN < start) | (lasts >= stop)
        return np.where(is_known, np.where(has_returned, RETURNED, STAYED_AWAY), UNKNOWN)


def _frame(sessions: Array, users: Array, times: Array) -> pl.DataFrame:
    return pl.DataFrame({"session": sessions.copy(), "user": users.copy(), "ts": times.copy()})
