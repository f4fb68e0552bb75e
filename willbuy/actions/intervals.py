"""The statistics of two random groups: those acted on, and the holdout."""

import math

import numpy as np
from scipy import stats

from willbuy.actions.lift import Comparison
from willbuy.engine.kernel import Array

_CONFIDENCE = 0.95
_POWER = 0.8
_MIN_CHANCE_OF_SIZES = 0.001


def compare_rates(acted_on: Array, holdout: Array) -> Comparison:
    """Compare flags by Newcombe's interval, which holds also where few or none are true."""
    (one, low, high), (two, held_low, held_high) = _wilson(acted_on), _wilson(holdout)
    below, above = math.hypot(one - low, held_high - two), math.hypot(high - one, two - held_low)
    return Comparison(one, two, one - two, (one - two - below, one - two + above))


def _wilson(flags: Array) -> tuple[float, float, float]:
    test = stats.binomtest(int(flags.sum()), len(flags))
    low, high = test.proportion_ci(_CONFIDENCE, "wilson")
    return float(flags.mean()), float(low), float(high)


def compare_means(acted_on: Array, holdout: Array) -> Comparison:
    """Compare amounts by Student's interval, with one variance for both groups.

    A few large orders make most of the variance. A small holdout often lacks them, so that its own
    variance, which Welch's interval would use, is too low exactly when its mean is.
    """
    one, two = float(acted_on.mean()), float(holdout.mean())
    freedom = max(len(acted_on) + len(holdout) - 2, 1)
    variance = (np.square(acted_on - one).sum() + np.square(holdout - two).sum()) / freedom
    error = math.sqrt(variance * (1 / len(acted_on) + 1 / len(holdout)))
    margin = float(stats.t.ppf((1 + _CONFIDENCE) / 2, freedom)) * error
    return Comparison(one, two, one - two, (one - two - margin, one - two + margin))


def visitors_needed(rate: float, share: float, relative_gain: float) -> int:
    """Give how many visitors show a gain in four tries of five, with `share` of them held out.

    >>> visitors_needed(0.2, 0.5, 0.1)
    13014
    """
    raised = min(rate * (1 + relative_gain), 1)
    variance = rate * (1 - rate) / share + raised * (1 - raised) / (1 - share)
    errors = float(stats.norm.ppf((1 + _CONFIDENCE) / 2) + stats.norm.ppf(_POWER))
    return math.ceil(variance * (errors / (rate * relative_gain)) ** 2)


def fits_share(held_out: int, visitors: int, share: float) -> bool:
    """Tell whether chance can explain the size of the holdout."""
    return bool(stats.binomtest(held_out, visitors, share).pvalue >= _MIN_CHANCE_OF_SIZES)
