"""Decide whether a candidate may serve, before its refit, on visits that it has not seen."""

from dataclasses import dataclass

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.offline.training.examples import Examples
from willbuy.offline.training.quality import ScoredExamples
from willbuy.offline.training.trial import HoldoutComparison, Verdict

HELD_OUT = 0.2
"""The largest share of the buyers that is held out, unless a comparison needs more."""
MIN_TO_COMPARE = 100
_NOISE = 2.33  # standard errors: chance goes further to one side once in a hundred times


def held_out_since(visits: Examples, seen_until: int | None) -> int:
    """Choose the latest visits for the trial, given what the current model has seen.

    The candidate learns from the earlier half of what is new, or it would be the current model's
    twin, and the trial would say nothing of the new data.
    """
    count = int(HELD_OUT * visits.buyers)
    unseen = 0 if seen_until is None else visits.between(seen_until).buyers
    if min(unseen, visits.buyers // 2) >= MIN_TO_COMPARE:
        count = max(min(count, unseen // 2), MIN_TO_COMPARE)
    return int(visits.labels["last"][visits.bought][-count])


def judge(trial: HoldoutComparison, rolled_back_until: int | None = None) -> Verdict:
    """Refuse a candidate that is worse than the current model, or no better than chance.

    After a rollback it must be better, on visits after those that the rejected version saw.
    """
    candidate, current = trial.candidate, trial.current
    sane, buyers = sanity_check(candidate), int(candidate.bought.sum())
    if current is None or buyers < MIN_TO_COMPARE:
        if rolled_back_until is not None:
            return _ROLLBACK_STANDS
        lack = f"no current model with {MIN_TO_COMPARE} unseen buyers to compare it on"
        return Verdict(sane.passed, f"{sane.why} There was {lack}.")

    score = _Gain.of(candidate.gains() - current.gains(), candidate.weights)
    auc = _Gain(candidate.auc() - current.auc(), _norm(_sway(candidate) - _sway(current)))
    figures = (
        f"on {buyers:,} buyers that neither had seen: score {score.size:+,.1f} (noise "
        f"{score.noise:,.1f}), AUC {auc.size:+.3f} (noise {auc.noise:.3f})."
    )
    if score.is_loss or auc.is_loss:
        return Verdict(False, f"It is worse than the current model {figures}")
    # When tastes turn, the way back from a model that is wrong leads through chance.
    if not (sane.passed or auc.is_real):
        return sane
    is_better = score.is_real or auc.is_real
    first = trial.held_out.visits.labels["last"][0]
    if rolled_back_until is not None and not (is_better and rolled_back_until <= first):
        return _ROLLBACK_STANDS
    how = "better than" if is_better else "as good as"
    return Verdict(True, f"It is {how} the current model {figures}")


def sanity_check(scored: ScoredExamples) -> Verdict:
    """Pass a model that ranks buyers above others by more than luck would."""
    buyers = int(scored.bought.sum())
    luck = 0.5 + _NOISE * ((1 / buyers + 1 / (len(scored) - buyers)) / 12) ** 0.5
    auc = scored.auc()
    figures = f"its AUC on {buyers:,} held-out buyers is {auc:.3f}, and luck reaches {luck:.3f}"
    if auc > luck:
        return Verdict(True, f"It is better than chance: {figures}.")
    advice = "Check that the buys belong to these clicks, or give more data."
    return Verdict(False, f"It is no better than chance: {figures}. {advice}")


_ROLLBACK_STANDS = Verdict(
    False,
    "The rollback stands until a candidate is better than the current model beyond noise, on "
    f"{MIN_TO_COMPARE} buyers that the rolled-back version had not seen.",
)


@dataclass(frozen=True, slots=True)
class _Gain:
    """The candidate's figure less the current model's, on the same visits."""

    size: float
    error: float

    @classmethod
    def of(cls, terms: Array, weights: Array) -> "_Gain":
        return cls(float(terms.sum()), _norm(terms - weights * terms.sum() / weights.sum()))

    @property
    def noise(self) -> float:
        return _NOISE * self.error

    @property
    def is_real(self) -> bool:
        return self.size > self.noise

    @property
    def is_loss(self) -> bool:
        return self.size < -self.noise


def _sway(scored: ScoredExamples) -> Array:
    """Give how far each visit moves the AUC. Their norm is DeLong's standard error."""
    level = np.unique(scored.probability, return_inverse=True)[1]
    sides = (scored.weights * scored.bought, scored.weights * ~scored.bought)
    buyers, others = (side / side.sum() for side in sides)

    def below(shares: Array) -> Array:
        tied = np.bincount(level, shares)
        return np.asarray(np.cumsum(tied) - tied / 2)[level]

    auc = buyers @ below(others)
    sway: Array = buyers * (below(others) - auc) + others * (1 - below(buyers) - auc)
    return sway


def _norm(terms: Array) -> float:
    return float(np.linalg.norm(terms))
