"""What each visit of the history holds, read in one pass before any feature is computed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Period
from willbuy.engine.sessions.kinds import kinds_in
from willbuy.engine.sessions.labels import bought
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.events import KINDS
from willbuy.storage.history_reader import Past


@dataclass(frozen=True, slots=True)
class Survey:
    """A row for each visit, in the order of their ends."""

    lasts: Array  # when its last click became known
    bought: Array  # late buys count too
    kinds: Array  # bit k is set if it holds an event of the kind with code k

    @classmethod
    def of(cls, past: Past) -> Self:
        lasts, kinds = [np.empty(0, np.int64)], [np.empty(0, np.int32)]

        def noted() -> Iterator[Visits]:
            for visits in past.visits():
                lasts.append(visits.spans["known"].copy())
                kinds.append(kinds_in(visits))
                yield visits

        buyers = bought(noted(), [past.loose_buys()])["visit"]
        has_bought = np.bincount(buyers, minlength=sum(map(len, lasts))) > 0
        return cls(np.concatenate(lasts), has_bought, np.concatenate(kinds))

    def __len__(self) -> int:
        return len(self.lasts)

    def between(self, since: int, until: int, without: Sequence[Period] = ()) -> Self:
        kept = (since <= self.lasts) & (self.lasts < until)
        for period in without:
            kept[slice(*np.searchsorted(self.lasts, period))] = False
        return type(self)(self.lasts[kept], self.bought[kept], self.kinds[kept])

    def kind_shares(self) -> dict[str, float]:
        """Give the share of the visits that hold at least one event, for each kind's name."""
        visits = max(len(self), 1)
        return {each.name: int(np.sum(self.kinds >> each.code & 1)) / visits for each in KINDS}
