"""Predictions against what was bought, summed over periods of event time."""

from collections.abc import Iterable
from operator import add, attrgetter
from typing import Any

import msgspec
import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.scorer import Scored
from willbuy.schemas.messages import Prediction
from willbuy.schemas.times import DAY, MINUTE

PERIODS = 64
"""Periods double in length so that this many hold all visits, until they are over a day long."""


class Outcomes(msgspec.Struct, frozen=True, array_like=True):
    visits: int = 0
    expected: float = 0.0  # the sum of the probabilities
    buyers: int = 0
    found: int = 0
    false: int = 0
    jaccard: float = 0.0

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*map(add, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


class Quality(msgspec.Struct):
    """Leaves out the visits that the model was trained on, and those whose buys are unknown."""

    width: int = MINUTE
    periods: dict[int, dict[str, Outcomes]] = msgspec.field(default_factory=dict)  # start, model

    @classmethod
    def merged(cls, parts: Iterable["Quality"]) -> "Quality":
        whole = cls()
        for part in parts:
            whole._widen(max(whole.width, part.width))
            whole._take(part.periods)
        whole._fit()
        return whole

    @property
    def total(self) -> Outcomes:
        return sum((each for by in self.periods.values() for each in by.values()), Outcomes())

    def add(self, scored: Scored, predictions: list[Prediction]) -> Outcomes:
        """Add visits, with the predictions that were made of them, and give their sum."""
        spans, scores = scored.visits.spans, scored.scores
        in_sample = np.fromiter(map(attrgetter("in_sample"), predictions), bool, len(spans))
        fair, bought = spans["labelled"] & ~in_sample, spans["stop"] > spans["split"]
        found, jaccard = scores.will_buy & bought & fair, np.zeros(len(spans))
        jaccard[found] = [_jaccard(predictions[at]) for at in np.flatnonzero(found).tolist()]
        columns = (fair, scores.probability, bought, found, scores.will_buy & ~bought, jaccard)
        starts, places = np.unique(spans["last"][fair] // self.width, return_inverse=True)
        sums = [_sums(places, column[fair]) for column in columns]
        for start, *outcomes in zip(starts.tolist(), *sums, strict=True):
            self._take({start * self.width: {predictions[0].model: Outcomes(*outcomes)}})
        self._fit()
        return Outcomes(*map(sum, sums))

    def _take(self, periods: dict[int, dict[str, Outcomes]]) -> None:
        for start, by_model in periods.items():
            held = self.periods.setdefault(start - start % self.width, {})
            for model, outcomes in by_model.items():
                held[model] = held.get(model, Outcomes()) + outcomes

    def _widen(self, width: int) -> None:
        if width != self.width:
            self.width, self.periods, narrow = width, {}, self.periods
            self._take(narrow)

    def _fit(self) -> None:
        while self.periods and max(self.periods) - min(self.periods) >= PERIODS * self.width:
            if self.width > DAY:
                del self.periods[min(self.periods)]
            else:
                self._widen(2 * self.width)


def _sums(places: Array, column: Array) -> Any:
    sums = np.bincount(places, column)
    return (sums.astype(int) if column.dtype == bool else sums).tolist()


def _jaccard(prediction: Prediction) -> float:
    basket, bought = {each.item for each in prediction.items}, set(prediction.bought or ())
    return len(basket & bought) / len(basket | bought)
