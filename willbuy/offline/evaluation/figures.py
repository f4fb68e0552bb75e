"""The score of the RecSys Challenge 2015, and the figures quoted beside it."""

import msgspec

from willbuy.engine.kernel import Array
from willbuy.engine.models.challenge import challenge_score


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
    hits, false = int(found.sum()), int((will_buy & ~bought).sum())
    result = Figures(
        sessions,
        buyers,
        *challenge_score(sessions, buyers, hits, false, float(jaccard[found].sum())),
        precision=float(bought[will_buy].mean()) if will_buy.any() else None,
        recall=float(will_buy[bought].mean()) if buyers else None,
        jaccard=float(jaccard[found].mean()) if found.any() else None,
    )
    if probability is not None and 0 < buyers < len(bought):
        from sklearn import metrics  # It takes a second to import.

        result.auc = float(metrics.roc_auc_score(bought, probability))
        result.average_precision = float(metrics.average_precision_score(bought, probability))
    return result
