"""From probabilities to baskets: the paper's thresholds, or the best expected score."""

import msgspec
import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.models.predictors import logit, sigmoid

MAX_SIZES = 15
MAX_RANKS = 7


class Thresholds(msgspec.Struct, frozen=True, tag="thresholds"):
    """The paper's rule. A visit of n items predicts the item at rank t if both pass."""

    alpha: list[float]  # by n - 1, for the visit's probability
    beta: list[list[float]]  # by n - 1 and t - 1, for the item model's output
    slope: float = 1.0  # calibrates what is published for an item, without moving a threshold
    intercept: float = 0.0

    def given_a_buy(self, item: Array, visit: Array) -> Array:
        """Turn the item model's P(item) into P(item | the visit buys)."""
        return sigmoid(self.slope * ratio_logits(item, visit) + self.intercept)

    def within_reach(self, probability: Array, sizes: Array) -> Array:
        """Mark the visits for which the item model needs to run."""
        reached: Array = probability > np.array(self.alpha)[np.minimum(sizes, MAX_SIZES) - 1]
        return reached

    def choose(self, probability: Array, bounds: Array, ranked: Array) -> Array:
        """Mark the predicted items of visits within reach; each visit's likeliest comes first."""
        sizes = np.diff(bounds)
        size, rank = np.repeat(np.minimum(sizes, MAX_SIZES) - 1, sizes), ranks(bounds)
        beta = np.array(self.beta)[size, np.minimum(rank, MAX_RANKS - 1)]
        chosen: Array = (rank < MAX_RANKS) & (ranked > beta)
        return chosen


class ExpectedScore(msgspec.Struct, frozen=True, tag="expected"):
    """Take the basket of best expected Jaccard J, and predict it when P > v / (2v + J)."""

    buy_rate: float  # v
    jaccard_scale: float = 1.0  # what held-out buyers' baskets reached, over what was expected

    def threshold(self, jaccard: Array | float) -> Array | float:
        return self.buy_rate / (2 * self.buy_rate + np.minimum(self.jaccard_scale * jaccard, 1))

    def within_reach(self, probability: Array, sizes: Array) -> Array:
        return probability > self.threshold(1.0)

    def choose(self, probability: Array, bounds: Array, ranked: Array) -> Array:
        best, jaccard = best_baskets(bounds, ranked)
        best[probability <= self.threshold(jaccard)] = 0
        return top(bounds, best)


Rule = Thresholds | ExpectedScore


def ratio_logits(item: Array, visit: Array) -> Array:
    """Two models give these probabilities, so their ratio may well pass 1."""
    return logit(np.clip(item / visit, 0.01, 0.99))


def ranks(bounds: Array) -> Array:
    """Give each row's place in its visit, from 0."""
    places: Array = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
    return places


def top(bounds: Array, counts: Array) -> Array:
    """Mark the first rows of each visit."""
    marks: Array = ranks(bounds) < np.repeat(counts, np.diff(bounds))
    return marks


@kernel
def likeliest_first(bounds: Array, probability: Array) -> Array:
    """Give the order that sorts each visit's few items; ties keep their order."""
    order = np.empty(len(probability), np.int64)
    for visit in range(len(bounds) - 1):
        for row in range(bounds[visit], bounds[visit + 1]):
            at = row
            while at > bounds[visit] and probability[order[at - 1]] < probability[row]:
                order[at] = order[at - 1]
                at -= 1
            order[at] = row
    return order


@kernel
def best_baskets(bounds: Array, ranked: Array) -> tuple[Array, Array]:
    """Give the size of each visit's best basket, and its expected Jaccard.

    The top k have (p1 + … + pk) · E[1 / (k + M)], where M counts the buys among the rest.
    """
    sizes, jaccard = np.empty(len(bounds) - 1, np.int64), np.empty(len(bounds) - 1)
    rest = np.empty(len(ranked) + 1)  # the distribution of M
    for visit in range(len(sizes)):
        start, size = bounds[visit], bounds[visit + 1] - bounds[visit]
        hits, rest[0], jaccard[visit] = 0.0, 1.0, -1.0
        for at in range(start, start + size):
            hits += ranked[at]
        for k in range(size, 0, -1):
            expected = 0.0
            for m in range(size - k + 1):
                expected += hits * rest[m] / (k + m)
            if expected >= jaccard[visit]:
                sizes[visit], jaccard[visit] = k, expected
            p = ranked[start + k - 1]
            hits -= p
            rest[size - k + 1] = 0.0
            for m in range(size - k + 1, 0, -1):
                rest[m] = rest[m] * (1 - p) + rest[m - 1] * p
            rest[0] *= 1 - p
    return sizes, jaccard
