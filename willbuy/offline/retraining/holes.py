"""Find the periods in which a shop's buy log has a hole, so that buyers look like others."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import pdtr

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Period
from willbuy.schemas.times import DAY, HOUR

_WEEK = 7
_THIN = 1 / 3  # of the usual buyers
_CHANCE = 0.001
_NEIGHBOURS = 30  # The buyers on each side of an outage that tell the rate there.
_OUTAGE_CHANCE = np.exp(-20)  # That of no buyer where 20 are expected. Many stretches are tried.
# A rate under this share of the usual one is an outage: if it has recovered since, or else.
_DIP, _LASTING_DROP = 1 / 4, 1 / 10


def find_holes(lasts: Array, bought: Array) -> list[Period]:
    """Give the holes as periods of last clicks, for visits in the order of those."""
    if not bought.any():
        return []
    holes: list[Period] = []
    for since, until in sorted(_thin_days(lasts, bought) + _outages(lasts, bought)):
        if holes and since <= holes[-1][1]:
            since, until = holes[-1][0], max(holes.pop()[1], until)
        holes.append((since, until))
    return holes


def _thin_days(lasts: Array, bought: Array) -> list[Period]:
    """Find days with far fewer buyers than even the poorest week that they are part of.

    A drop that lasts makes a poor week of its own, and so is left to `_outages`.
    """
    days, day = np.unique(lasts // DAY, return_inverse=True)
    buyers, others = np.bincount(day, bought), np.bincount(day, ~bought)
    week = np.ones(min(_WEEK, len(days)))
    odds = np.convolve(buyers, week, "valid") / np.convolve(others, week, "valid").clip(1)
    poorest = sliding_window_view(np.pad(odds, len(week) - 1, "edge"), len(week)).min(axis=1)
    expected = others * poorest
    is_thin = (buyers < _THIN * expected) & (pdtr(buyers, expected) < _CHANCE)
    return [(each * DAY, (each + 1) * DAY) for each in days[is_thin].tolist()]


def _outages(lasts: Array, bought: Array) -> list[Period]:
    """Find stretches of any length with few buyers or none, also at the start or the end.

    Gap i holds the visits between `edges[i]` and `edges[i + 1]`, the places of two buyers.
    """
    edges = np.concatenate(([-1], np.flatnonzero(bought), [len(bought)]))
    gaps = len(edges) - 1

    def visits_per_buyer(start: int, stop: int) -> float:
        start, stop = max(start, 0), min(stop, gaps)
        return float(edges[stop] - edges[start]) / max(stop - start, 1)

    # Taken over buyers, so that an outage has little say however long it is. The poorer quartile,
    # so that a sale has little either.
    width = min(_NEIGHBOURS, gaps // 2)
    usual = np.quantile(edges[width:] - edges[:-width], 0.75) / width
    periods = []
    for share in (_DIP, _LASTING_DROP):
        for start, stop in _shortfalls(np.diff(edges) / usual * share - 1):
            if share == _DIP and min(start, gaps - stop) < _NEIGHBOURS:
                continue
            sides = (start - _NEIGHBOURS, start), (stop, stop + _NEIGHBOURS)
            poorer = max(visits_per_buyer(*side) for side in sides)
            first, last = edges[start] + 1, edges[stop] - 1
            buyers, expected = stop - start - 1, (last - first) / poorer if poorer else 0
            if buyers < _THIN * expected and pdtr(buyers, expected) < _OUTAGE_CHANCE:
                periods.append((int(lasts[first]), int(lasts[last]) + 1))
    return [(since, until) for since, until in periods if until - since >= HOUR]


def _shortfalls(missing: Array) -> Iterator[tuple[int, int]]:
    """Give the ranges over which buyers go missing on balance, by Page's CUSUM.

    `missing` says how many more buyers each gap should have held. A range ends at the peak of the
    running sum, once that has fallen to zero or by `_NEIGHBOURS`.
    """
    start, stop, total, peak = 0, 0, 0.0, 0.0
    for after, count in enumerate([*missing.tolist(), -np.inf], 1):
        total += count
        if total > peak:
            stop, peak = after, total
        elif total <= max(peak - _NEIGHBOURS, 0):
            if peak:
                yield start, stop
            start, total, peak = after, 0.0, 0.0
