"""Find the periods in which a shop's buy log has a hole, so that buyers look like others."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import pdtr

from willbuy.engine.kernel import Array
from willbuy.schemas.times import DAY, HOUR

Period = tuple[int, int]

_WEEK = 7
_THIN = 1 / 3  # of the usual buyers
_CHANCE = 0.001
_DEEPEST_DROP = 1 / 5  # The usual rate never sinks below this share of the whole period's.
_NEIGHBOURS = 30  # The buyers on each side of a silence that tell the rate there.
_MISSED_BUYERS = 20


def find_holes(lasts: Array, bought: Array) -> list[Period]:
    """Give the holes as periods of last clicks, for visits in the order of those.

    The visits may be a sample that keeps buyers and others at different rates.
    """
    if not bought.any():
        return []
    holes: list[Period] = []
    for since, until in sorted(_thin_days(lasts, bought) + _silences(lasts, bought)):
        if holes and since <= holes[-1][1]:
            since, until = holes[-1][0], max(holes.pop()[1], until)
        holes.append((since, until))
    return holes


def _thin_days(lasts: Array, bought: Array) -> list[Period]:
    """Find days with far fewer buyers than even the poorest week that they are part of.

    A drop that lasts makes a poor week of its own, and so is no hole.
    """
    days, day = np.unique(lasts // DAY, return_inverse=True)
    buyers, others = np.bincount(day, bought), np.bincount(day, ~bought)
    week = np.ones(min(_WEEK, len(days)))
    odds = np.convolve(buyers, week, "valid") / np.convolve(others, week, "valid").clip(1)
    poorest = sliding_window_view(np.pad(odds, len(week) - 1, "edge"), len(week)).min(axis=1)
    expected = others * poorest.clip(_DEEPEST_DROP * buyers.sum() / max(others.sum(), 1))
    is_thin = (buyers < _THIN * expected) & (pdtr(buyers, expected) < _CHANCE)
    return [(each * DAY, (each + 1) * DAY) for each in days[is_thin].tolist()]


def _silences(lasts: Array, bought: Array) -> list[Period]:
    """Find long runs of visits without any buyer: an outage, a late start or an early stop."""
    edges = np.concatenate(([-1], np.flatnonzero(bought), [len(bought)]))
    runs = np.arange(len(edges) - 1)

    def visits_per_buyer(first: Array, last: Array) -> Array:
        first, last = first.clip(0, len(runs)), last.clip(0, len(runs))
        spacing: Array = (edges[last] - edges[first]) / (last - first).clip(1)
        return spacing

    before = visits_per_buyer(runs - _NEIGHBOURS, runs)
    after = visits_per_buyer(runs + 1, runs + 1 + _NEIGHBOURS)
    long = np.flatnonzero(np.diff(edges) > _MISSED_BUYERS * np.maximum(before, after))
    periods = ((int(lasts[edges[run] + 1]), int(lasts[edges[run + 1] - 1]) + 1) for run in long)
    return [(since, until) for since, until in periods if until - since >= HOUR]
