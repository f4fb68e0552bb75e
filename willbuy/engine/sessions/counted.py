"""What enters the counts in a stretch of time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import NO_EVENTS, Rows
from willbuy.engine.sessions.visits import Visits

Period = tuple[int, int]
"""A start, and an end that is not part of it."""


@dataclass(frozen=True, slots=True)
class Counted:
    visits: Visits
    at: Array  # when each visit is counted, ascending
    late_buys: Rows  # buys after their visit's end, in any order: each counts when it is `known`

    @classmethod
    def at_ends(cls, visits: Visits, timeout: int, late_buys: Rows = NO_EVENTS.rows) -> Self:
        return cls(visits, visits.spans["known"] + timeout, late_buys)

    def without(self, holes: Iterable[Period]) -> Self:
        """Leave out the visits of periods whose buys were lost: they would lower the buy rates."""
        known, is_kept = self.visits.spans["known"], np.ones(len(self.visits), bool)
        for since, until in holes:
            is_kept &= (known < since) | (known >= until)
        return self if is_kept.all() else self.only(is_kept)

    def only(self, is_kept: Array) -> Self:
        return type(self)(self.visits[is_kept], self.at[is_kept], self.late_buys)
