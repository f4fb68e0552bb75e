"""The two stages: will the visit buy, and if it may, which items."""

from dataclasses import dataclass

import msgspec
import numpy as np

from willbuy.engine.features.compute import Features, bounds_of
from willbuy.engine.kernel import Array
from willbuy.engine.models.decision import Rule, Thresholds, best_baskets, likeliest_first, top
from willbuy.engine.models.predictors import Predictor, blend, logit, sigmoid


@dataclass(frozen=True, slots=True)
class Scores:
    probability: Array  # that each visit buys
    will_buy: Array
    bounds: Array  # visit i has the basket bounds[i]:bounds[i + 1], likeliest item first
    item_rows: Array  # for each basket entry, a row of the visits' events that holds its item
    item_probability: Array  # given that the visit buys
    # A model of format 1 gives none of the rest.
    has_values: bool = False  # whether its messages say what the cart or basket is worth
    percentile: Array | None = None  # of open visits
    return_probability: Array | None = None  # of finished visits, if they did not buy


class Stage(msgspec.Struct, frozen=True):
    """A blend of predictors, calibrated by a straight line on the scale of logits."""

    predictors: tuple[Predictor, ...]
    slope: float = 1.0
    intercept: float = 0.0
    shares: tuple[float, ...] = ()

    def __call__(self, features: Features) -> Array:
        return sigmoid(self.slope * self.raw_logits(features) + self.intercept)

    def raw_logits(self, features: Features) -> Array:
        return logit(blend(self.predictors, features, self.shares))


class Gate(msgspec.Struct, frozen=True):
    """The paper's pruning: visits that its first model holds hopeless go no further."""

    first: Stage
    rule: Thresholds
    slope: float = 1.0  # calibrates what is published for a visit, without moving the gate
    intercept: float = 0.0

    def __call__(self, features: Features) -> tuple[Array, Array]:
        """Give each visit's probability if it stops here, and the places of those that pass."""
        probability = self.first(features)
        passed = np.flatnonzero(self.rule.within_reach(probability, features.sizes))
        return sigmoid(self.slope * logit(probability) + self.intercept), passed


class Cascade(msgspec.Struct, frozen=True):
    visit: Stage
    item: Stage  # the paper's Thresholds take P(item); ExpectedScore takes P(item | a buy)
    rule: Rule
    gate: Gate | None = None

    def score(self, features: Features, *, always_items: bool = False) -> Scores:
        """Give baskets for visits that will buy or, with `always_items`, for all."""
        if self.gate:
            probability, asked = self.gate(features)
            probability[asked] = self.visit(features[asked])
        else:
            probability, asked = self.visit(features), np.arange(len(features))
        if not always_items:
            asked = asked[self.rule.within_reach(probability[asked], features.sizes[asked])]
            features = features[asked]

        output = self.item(features)
        order = likeliest_first(features.bounds, output)
        ranked, owners = output[order], asked.repeat(features.sizes)
        chosen = self.rule.choose(probability[asked], features.bounds, ranked)
        will_buy = np.zeros(len(probability), bool)
        will_buy[owners[chosen]] = True
        if always_items:
            chosen = top(features.bounds, best_baskets(features.bounds, ranked)[0])

        owners, ranked = owners[chosen], ranked[chosen]
        if isinstance(self.rule, Thresholds):
            ranked = self.rule.given_a_buy(ranked, probability[owners])
        bounds = bounds_of(np.bincount(owners, minlength=len(probability)))
        return Scores(probability, will_buy, bounds, features.rows[order[chosen]], ranked)
