"""Tell whether one model beats another on the same examples, or only seems to by chance."""

from dataclasses import dataclass

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.offline.training.quality import ScoredExamples

NOISE = 2.33
"""In standard errors. Chance goes further to one side once in a hundred times."""


@dataclass(frozen=True, slots=True)
class Difference:
    """A figure of the candidate and of its rival, and how far chance may set them apart."""

    name: str
    candidate: float
    rival: float
    noise: float
    digits: int

    @property
    def is_gain(self) -> bool:
        return self.candidate - self.rival > self.noise

    @property
    def is_loss(self) -> bool:
        return self.rival - self.candidate > self.noise

    def __str__(self) -> str:
        figures = (self.candidate, self.rival, self.noise)
        return "{} {} against {} (noise {})".format(
            self.name, *(f"{each:,.{self.digits}f}" for each in figures)
        )


def score_difference(candidate: ScoredExamples, rival: ScoredExamples) -> Difference:
    own, other, weights = candidate.gains(), rival.gains(), candidate.weights
    error = _norm(own - other - weights * (own - other).sum() / weights.sum())
    return Difference("score", float(own.sum()), float(other.sum()), NOISE * error, 1)


def auc_difference(
    name: str, candidate: ScoredExamples, rival: ScoredExamples, visits: Array
) -> Difference:
    """Use DeLong's method. `visits` numbers each example's visit, whose prefixes vary together."""
    (own, own_influence), (other, other_influence) = _auc(candidate), _auc(rival)
    error = _norm(np.bincount(visits, own_influence - other_influence))
    return Difference(name, own, other, NOISE * error, 3)


def _norm(terms: Array) -> float:
    return float(np.sqrt(np.sum(terms**2)))  # Not by BLAS, whose threads stall on a busy machine.


def _auc(scored: ScoredExamples) -> tuple[float, Array]:
    """Give the AUC, and how far each example moves it."""
    level = np.unique(scored.probability, return_inverse=True)[1]
    sides = (scored.weights * scored.bought, scored.weights * ~scored.bought)
    buyers, others = (side / side.sum() for side in sides)

    def below(shares: Array) -> Array:
        tied = np.bincount(level, shares)
        return np.asarray(np.cumsum(tied) - tied / 2)[level]

    beaten = below(others)
    auc = float(np.sum(buyers * beaten))
    return auc, buyers * (beaten - auc) + others * (1 - below(buyers) - auc)
