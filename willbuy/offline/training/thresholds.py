"""The paper's Algorithm 1: thresholds for each size of visit and each rank of item."""

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.models.decision import MAX_RANKS, MAX_SIZES, Thresholds, likeliest_first
from willbuy.offline.training.examples import Examples
from willbuy.offline.training.quality import gains

_CANDIDATES = 50  # values of alpha tried for each size


def choose_thresholds(
    valid: Examples, probability: Array, output: Array, rate: float
) -> Thresholds:
    """Maximise the challenge score, given the two stages' outputs and the buy rate."""
    bounds, sizes = valid.features.bounds, valid.features.sizes
    order = likeliest_first(bounds, output)
    ranked, is_hit = output[order], valid.item_bought[order]
    alphas, betas = [], []
    alpha, beta = 1.0, [1.0] * MAX_RANKS
    for size in range(1, MAX_SIZES + 1):
        own = np.flatnonzero(np.minimum(sizes, MAX_SIZES) == size)
        if len(own):  # A size that was never seen borrows from the one below.
            places = bounds[own] + np.arange(min(size, MAX_RANKS))[:, None]
            labels = valid.labels[own]
            alpha, beta = _best_alpha(
                probability[own], ranked[places], is_hit[places], labels, rate
            )
        alphas.append(alpha)
        betas.append(beta)
    return Thresholds(alphas, betas)


def _best_alpha(
    probability: Array, ranked: Array, is_hit: Array, labels: Array, rate: float
) -> tuple[float, list[float]]:
    """`ranked` and `is_hit` have a row for each rank. Of equal scores, the highest alpha wins."""
    best = 0.0, 1.0, [1.0] * MAX_RANKS
    orders = np.argsort(-ranked, axis=1, kind="stable")
    baskets, weights = labels["basket"].copy(), labels["weight"].astype(np.float64)
    quantiles = np.quantile(probability, np.arange(1, _CANDIDATES) / _CANDIDATES)
    for alpha in np.unique([0.0, *quantiles])[::-1].tolist():
        passes = probability > alpha
        chosen, hits = np.zeros((2, len(probability)), np.int64)
        score, beta = 0.0, [1.0] * MAX_RANKS
        for rank, order in enumerate(orders):
            at = order[passes[order]]
            before = _gains(chosen[at], baskets[at], hits[at], rate)
            after = _gains(chosen[at] + 1, baskets[at], hits[at] + is_hit[rank, at], rate)
            count, gain, beta[rank] = _best_cut(ranked[rank, at], (after - before) * weights[at])
            chosen[at[:count]] += 1
            hits[at[:count]] += is_hit[rank, at[:count]]
            score += gain
        if score > best[0] + 1e-9:
            best = score, alpha, beta
    return best[1:]


def _gains(chosen: Array, baskets: Array, hits: Array, rate: float) -> Array:
    return gains(chosen > 0, baskets > 0, hits / np.maximum(chosen + baskets - hits, 1), rate)


def _best_cut(descending: Array, changes: Array) -> tuple[int, float, float]:
    """Give how many of the first rows to take, what that gains, and a threshold that does it."""
    totals = np.concatenate(([0.0], np.cumsum(changes)))
    totals[1:-1][descending[1:] == descending[:-1]] = -np.inf  # No threshold parts equal values.
    count = int(totals.argmax())
    around = np.concatenate(([1.0], descending, [0.0]))[count : count + 2]
    return count, float(totals[count]), float(around.mean()) if count else 1.0
