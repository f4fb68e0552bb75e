"""The score of the RecSys Challenge 2015, and the figures quoted beside it."""

import msgspec
import numpy as np

from willbuy.engine.kernel import Array


class Figures(msgspec.Struct):
    """A figure is None where it is undefined, as precision is when nobody is predicted to buy."""

    sessions: int
    buyers: int
    score: float
    max_score: float
    precision: float | None
    recall: float | None
    jaccard: float | None  # the mean over buyers who were predicted to buy
    auc: float | None = None
    average_precision: float | None = None


def gains(bought: Array, jaccard: Array, sessions: int | None = None) -> Array:
    """Give what each session adds to the score if it is predicted to buy.

    `sessions` is the number of all sessions, if the arrays leave out some that did not buy.

    >>> gains(np.array([True, False, False, False]), np.array([0.5, 0, 0, 0]))
    array([ 0.75, -0.25, -0.25, -0.25])
    """
    rate = int(bought.sum()) / max(sessions or len(bought), 1)
    return np.where(bought, rate + jaccard, -rate)


def figures(
    will_buy: Array,
    bought: Array,
    jaccard: Array,
    probability: Array | None = None,
    sessions: int | None = None,
) -> Figures:
    """Sum up arrays with one value for each session."""
    sessions = sessions or len(bought)
    buyers, found = int(bought.sum()), will_buy & bought
    result = Figures(
        sessions,
        buyers,
        score=float(gains(bought, jaccard, sessions)[will_buy].sum()),
        max_score=buyers * (1 + buyers / max(sessions, 1)),
        precision=float(bought[will_buy].mean()) if will_buy.any() else None,
        recall=float(will_buy[bought].mean()) if buyers else None,
        jaccard=float(jaccard[found].mean()) if found.any() else None,
    )
    if probability is not None and 0 < buyers < len(bought):
        from sklearn import metrics  # It takes a second to import.

        result.auc = float(metrics.roc_auc_score(bought, probability))
        result.average_precision = float(metrics.average_precision_score(bought, probability))
    return result
