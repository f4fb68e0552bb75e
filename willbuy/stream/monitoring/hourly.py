"""The last days' visits, counted by hour of event time, and what they say of the latest day."""

import math
from collections import Counter
from collections.abc import Iterable

import msgspec
import numpy as np

from willbuy.engine.scorer import Scored
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.kinds import kinds_in
from willbuy.schemas.events import BUY, KINDS
from willbuy.schemas.times import DAY, HOUR, MAX_TIME

_KEPT = 3 * DAY  # a day to judge, after a day's wait for its orders, with room to spare
_MIN_LATE_SHARE = 0.2  # Fewer late buyers than this cannot make the buy rate look halved.
_DELAY_MARGIN = 1.25  # An export may come a little later than the last one did.
_FACTOR = 2
_MIN_SURPRISE = 10  # Chance gets this far less than once in e^10 = 22,000 times.


class VisitCounts(msgspec.Struct, array_like=True):
    """Visits that have ended, and the buyers whose orders came only after that."""

    visits: int = 0
    kinds: dict[str, int] = {}  # the visits that hold an event of each kind
    labelled: int = 0  # the visits whose buys are sent; the rest of the counts are of these
    expected: float = 0.0  # the sum of their probabilities
    buyers: int = 0
    late_buyers: int = 0
    longest_delay: int = 0  # from a late buy's own time until it became known

    def __add__(self, other: "VisitCounts") -> "VisitCounts":
        return VisitCounts(
            self.visits + other.visits,
            dict(Counter(self.kinds) + Counter(other.kinds)),
            self.labelled + other.labelled,
            self.expected + other.expected,
            self.buyers + other.buyers,
            self.late_buyers + other.late_buyers,
            max(self.longest_delay, other.longest_delay),
        )


class Hourly(msgspec.Struct):
    """A visit counts in the hour of its last click, and a late buy in that of its own time."""

    hours: dict[int, VisitCounts] = {}  # by their starts
    since: int = MAX_TIME  # the last click of the first visit that was counted
    until: int = 0  # and of the latest

    @classmethod
    def merged(cls, parts: Iterable["Hourly"]) -> "Hourly":
        whole = cls()
        for part in parts:
            whole.since, whole.until = min(whole.since, part.since), max(whole.until, part.until)
            for start, counts in part.hours.items():
                whole._add(start, counts)
        whole._forget()
        return whole

    def add_visits(self, scored: Scored) -> None:
        spans, kinds = scored.visits.spans, kinds_in(scored.visits)
        starts = spans["known"] - spans["known"] % HOUR
        for start in np.unique(starts).tolist():
            is_own = starts == start
            labelled, held = is_own & spans["labelled"], kinds[is_own]
            counts = VisitCounts(
                visits=len(held),
                kinds={each.name: int(np.count_nonzero(held >> each.code & 1)) for each in KINDS},
                labelled=int(np.count_nonzero(labelled)),
                expected=float(scored.scores.probability[labelled].sum()),
                buyers=int(np.count_nonzero(kinds[labelled] >> BUY & 1)),
            )
            self._add(start, counts)
        self.since = int(spans["known"].min(initial=self.since))
        self.until = int(spans["known"].max(initial=self.until))
        self._forget()

    def add_loose_buys(self, buys: Rows, timeout: int) -> None:
        """Count the buys that missed their visits by coming late.

        One that came on time and is in no visit is left out: its session id matches no clicks.
        """
        late = buys[(buys["known"] - buys["ts"] > timeout // 4) & (buys["session"] != 0)]
        starts = late["ts"] - late["ts"] % HOUR
        for start in np.unique(starts).tolist():
            own = late[starts == start]
            buyers, delay = len(np.unique(own["session"])), int((own["known"] - own["ts"]).max())
            self._add(start, VisitCounts(late_buyers=buyers, longest_delay=delay))
        self._forget()

    @property
    def buy_delay(self) -> int:
        """How long to wait for a visit's orders: 0, unless many have come late, as in exports."""
        total = sum(self.hours.values(), VisitCounts())
        is_usual = total.late_buyers > _MIN_LATE_SHARE * (total.buyers + total.late_buyers)
        return round(total.longest_delay * _DELAY_MARGIN) if is_usual else 0

    def latest_day(self) -> VisitCounts:
        return _latest_day_of(self.hours)

    def latest_day_with_orders(self) -> VisitCounts:
        return _latest_day_of(self.hours_with_orders())

    def hours_with_orders(self) -> dict[int, VisitCounts]:
        """Give the hours whose orders should all have come."""
        if not (delay := self.buy_delay):
            return self.hours
        # Only whole hours: the late buyers of an hour cannot be split between its visits.
        first, last = self.since, self.until - delay - HOUR
        return {start: each for start, each in self.hours.items() if first <= start <= last}

    def _add(self, start: int, counts: VisitCounts) -> None:
        self.hours[start] = self.hours.get(start, VisitCounts()) + counts

    def _forget(self) -> None:
        oldest = max(self.hours, default=0) - _KEPT
        self.hours = {start: each for start, each in self.hours.items() if start > oldest}


def _latest_day_of(hours: dict[int, VisitCounts]) -> VisitCounts:
    scored = {start: each for start, each in hours.items() if each.visits}
    after = max(scored, default=0) - DAY
    return sum((each for start, each in scored.items() if start > after), VisitCounts())


def departs(found: int, expected: float) -> bool:
    """Tell whether a count is off by a factor of two, and by more than chance.

    The measure of chance is Chernoff's bound on the tail of a Poisson distribution.

    >>> departs(0, 5), departs(0, 12), departs(600, 1000), departs(2100, 1000)
    (False, True, False, True)
    """
    if expected <= 0 or expected / _FACTOR < found < expected * _FACTOR:
        return False
    return (found and found * math.log(found / expected)) - found + expected >= _MIN_SURPRISE
