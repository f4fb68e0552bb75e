"""The score of the RecSys Challenge 2015, from sums that can be added up across batches."""

from typing import TypeVar

from willbuy.engine.kernel import Array

_Sum = TypeVar("_Sum", float, Array)


def gain(buy_rate: float, found: _Sum, false: _Sum, jaccard: _Sum) -> _Sum:
    """Give what predictions add to the score, in sum or one by one."""
    total: _Sum = buy_rate * (found - false) + jaccard
    return total


def challenge_score(
    sessions: int, buyers: int, found: int, false: int, jaccard: float
) -> tuple[float, float]:
    """Give the score and the best possible one.

    Of the sessions predicted to buy, `found` did and `false` did not. `jaccard` is the sum over
    the found ones of how well the basket matched.

    >>> challenge_score(sessions=4, buyers=1, found=1, false=1, jaccard=0.5)
    (0.5, 1.25)
    """
    rate = buyers / max(sessions, 1)
    return gain(rate, found, false, jaccard), buyers * (1 + rate)
