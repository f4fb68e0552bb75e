"""How good a model is on examples that it has not seen. Samples count by their weights."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np
from sklearn import metrics

from willbuy.engine.features.columns import FEATURES
from willbuy.engine.kernel import Array
from willbuy.engine.models.cascade import Cascade
from willbuy.engine.models.challenge import gain
from willbuy.engine.models.model import Model
from willbuy.offline.training.examples import Examples

TOPS = (0.01, 0.05, 0.1)
CLICK_NUMBERS = (1, 2, 3, 5, 10)
CUT_OFFS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7)


class Quality(msgspec.Struct, frozen=True):
    visits: int
    buyers: int
    score: float
    max_score: float
    auc: float
    average_precision: float
    log_loss: float
    calibration_error: float  # the mean gap between predicted and actual, over the tenths
    precision_at: dict[str, float]  # among the likeliest "1%", "5%" and "10%"
    lift: list[tuple[float, float]]  # a share of the visits, likeliest first, and of the buyers
    calibration: list[tuple[float, float]]  # predicted and actual buy rate of each tenth

    @property
    def buyers_in_top_tenth(self) -> float:
        """Give the share of the buyers that the likeliest 10% of the visits hold."""
        return dict(self.lift)[0.1]


class CutOff(msgspec.Struct, frozen=True):
    """The visits whose live score reached a probability at some click before any order."""

    probability: float
    visits: int
    buyers: int


@dataclass(frozen=True, slots=True)
class ScoredExamples:
    """What a model said of each example, beside the truth. Index it to resample."""

    probability: Array
    will_buy: Array
    jaccard: Array
    bought: Array
    weights: Array

    @classmethod
    def of(cls, cascade: Cascade, examples: Examples) -> Self:
        numbered = replace(examples.features, rows=np.arange(len(examples.item_bought)))
        scores = cascade.score(numbered)
        owners = np.arange(len(examples)).repeat(np.diff(scores.bounds))
        jaccard = jaccard_of(examples, owners, scores.item_rows)
        return cls(scores.probability, scores.will_buy, jaccard, examples.bought, examples.weights)

    def __len__(self) -> int:
        return len(self.bought)

    def __getitem__(self, which: Array) -> Self:
        return type(self)(*(getattr(self, name)[which] for name in self.__dataclass_fields__))

    @property
    def buy_rate(self) -> float:
        return float(np.average(self.bought, weights=self.weights))

    @property
    def has_both_labels(self) -> bool:
        return bool(self.bought.any() and not self.bought.all())

    def gains(self) -> Array:
        """Give what each example adds to the challenge score."""
        return self.weights * gains(self.will_buy, self.bought, self.jaccard, self.buy_rate)

    def losses(self) -> Array:
        """Give each example's log loss, not weighted."""
        return -np.log(np.where(self.bought, self.probability, 1 - self.probability))

    def auc(self) -> float:
        return float(
            metrics.roc_auc_score(self.bought, self.probability, sample_weight=self.weights)
        )

    def average_precision(self) -> float:
        return float(
            metrics.average_precision_score(
                self.bought, self.probability, sample_weight=self.weights
            )
        )

    def quality(self) -> Quality | None:
        """Sum up, if there are both buyers and others."""
        if not self.has_both_labels:
            return None
        visits, buyers = float(self.weights.sum()), float(self.weights[self.bought].sum())
        # Tied visits are spread evenly, so the curves do not depend on the order of examples.
        levels, level = np.unique(-self.probability, return_inverse=True)
        seen, won = (np.bincount(level, self.weights * each) for each in (1, self.bought))
        reach, found, expected = (
            np.append(0, np.cumsum(each)) / visits for each in (seen, won, -levels * seen)
        )
        tenths, rate = np.linspace(0, 1, 11), buyers / visits
        predicted, actual = (
            np.diff(np.interp(tenths, reach, each))[::-1] * 10 for each in (expected, found)
        )
        return Quality(
            visits=round(visits),
            buyers=round(buyers),
            score=float(self.gains().sum()),
            max_score=buyers * (1 + rate),
            auc=self.auc(),
            average_precision=self.average_precision(),
            log_loss=float(np.average(self.losses(), weights=self.weights)),
            calibration_error=float(np.abs(predicted - actual).mean()),
            precision_at={f"{top:.0%}": float(np.interp(top, reach, found) / top) for top in TOPS},
            lift=[(at / 50, float(np.interp(at / 50, reach, found) / rate)) for at in range(51)],
            calibration=list(zip(predicted.tolist(), actual.tolist(), strict=True)),
        )


def gains(will_buy: Array, bought: Array, jaccard: Array, buy_rate: float) -> Array:
    found = (will_buy & bought).astype(np.float64)
    return gain(buy_rate, found, will_buy - found, found * jaccard)


def jaccard_of(examples: Examples, owners: Array, items: Array) -> Array:
    """Compare baskets, given as each entry's example and item row, with what was bought."""
    sizes = np.bincount(owners, minlength=len(examples))
    hits = np.bincount(owners, examples.item_bought[items], len(examples))
    jaccard: Array = hits / np.maximum(sizes + examples.labels["basket"] - hits, 1)
    return jaccard


def simple_rule(earlier: Examples, examples: Examples) -> ScoredExamples:
    """Predict by the number of clicks and whether there is a cart; guess the most clicked items."""

    def guess(some: Examples) -> tuple[Array, Array]:
        features = some.features
        groups = np.minimum(features.column("clicks"), 10) + 11 * (features.column("carts") > 0)
        items = np.flatnonzero(features.column("clicks_behind") == 0)
        owners = np.arange(len(some)).repeat(features.sizes)[items]
        return groups.astype(np.int64), jaccard_of(some, owners, items)

    groups, jaccard = guess(earlier)
    rate, weights = earlier.buy_rate, earlier.weights
    won, seen = (np.bincount(groups, weights * each, 22) for each in (earlier.bought, 1))
    pays = (
        np.bincount(groups, weights * gains(np.array(True), earlier.bought, jaccard, rate), 22) > 0
    )
    groups, jaccard = guess(examples)
    probability = ((won + rate) / (seen + 1))[groups]
    return ScoredExamples(probability, pays[groups], jaccard, examples.bought, examples.weights)


def by_click_number(scored: ScoredExamples, prefixes: Examples) -> dict[str, Quality]:
    """Judge scores of open visits after some numbers of clicks, and "all" together."""
    parts = {str(n): scored[prefixes.labels["length"] == n] for n in CLICK_NUMBERS}
    found = {name: part.quality() for name, part in (parts | {"all": scored}).items()}
    return {name: quality for name, quality in found.items() if quality}


def cut_offs(scored: ScoredExamples, visits: Array) -> list[CutOff]:
    """Give all visits as the cut-off 0, and then those of CUT_OFFS that select any.

    `visits` numbers each prefix's visit. A visit stands for as many as its first selected prefix.
    """
    found = []
    for probability in (0.0, *CUT_OFFS):
        reached = np.flatnonzero(scored.probability >= probability)
        if len(firsts := scored[reached[np.unique(visits[reached], return_index=True)[1]]]):
            counts = firsts.weights.sum(), firsts.weights[firsts.bought].sum()
            found.append(CutOff(probability, *map(round, counts)))
    return found


def importances(model: Model, examples: Examples) -> list[tuple[str, float]]:
    """Give features' meanings with their shares of what moves the live scores, largest first."""
    some, trees = examples[:: len(examples) // 2000 + 1], model.explainer
    moved = some.weights @ np.abs(trees.contributions(some.features))
    meanings = (FEATURES[name].meaning for name in trees.inputs.names)
    shares = zip(meanings, (moved / (moved.sum() or 1)).tolist(), strict=True)
    return sorted((each for each in shares if each[1]), key=lambda each: -each[1])
