import numpy as np
import pytest

from willbuy.offline.retraining.holes import find_holes
from willbuy.schemas.times import DAY, HOUR

USUAL = 0.05
LEFT = 0.02 * USUAL


def holes_of(rates, visits_a_day=2000, seed=0):
    """Give the holes, in days, of a shop with these buy rates day by day."""
    random = np.random.default_rng(seed)
    lasts = np.sort(random.integers(0, len(rates) * DAY, len(rates) * visits_a_day))
    bought = random.random(len(lasts)) < np.array(rates)[lasts // DAY]
    return [(round(since / DAY), round(until / DAY)) for since, until in find_holes(lasts, bought)]


@pytest.mark.parametrize(
    ("rates", "holes"),
    [
        pytest.param(([USUAL] * 6 + [0.007]) * 3, [(6, 7), (13, 14), (20, 21)], id="weekly"),
        pytest.param([USUAL] * 5 + [0] * 12 + [USUAL] * 5, [(5, 17)], id="a long outage"),
        pytest.param([USUAL] * 3 + [0] * 20, [(3, 23)], id="buys stop early"),
        pytest.param([0] * 20 + [USUAL] * 3, [(0, 20)], id="buys start late"),
        pytest.param([USUAL] * 14 + [0.006] * 2, [(14, 16)], id="the last two days are thin"),
        pytest.param([USUAL] * 5 + [LEFT] * 7 + [USUAL] * 4, [(5, 12)], id="98% lost for a week"),
        pytest.param([USUAL] * 9 + [LEFT] * 7, [(9, 16)], id="98% lost, and not yet mended"),
        pytest.param([LEFT] * 100 + [USUAL] * 9, [(0, 100)], id="98% lost for most of the time"),
        pytest.param([USUAL] * 9 + [0.007] * 9 + [USUAL] * 9, [(9, 18)], id="a deep dip"),
        pytest.param([0] * 358 + [USUAL] * 7, [(0, 358)], id="buys are kept for a week"),
        pytest.param(([USUAL] * 2 + [LEFT] * 7) * 2, [(2, 9), (11, 18)], id="two outages"),
        pytest.param([USUAL, 0.005], [(1, 2)], id="the second of two days"),
    ],
)
def test_days_that_lost_their_buys_are_holes(rates, holes):
    assert holes_of(rates) == holes


@pytest.mark.parametrize(
    "rates",
    [
        pytest.param([USUAL] * 14 + [0.01] * 14, id="a lasting drop"),
        pytest.param([USUAL] * 14 + [0.025] * 60, id="a lasting drop by half"),
        pytest.param([USUAL] * 9 + [0.025] * 9 + [USUAL] * 9, id="a slow season"),
        pytest.param([0.01] * 14 + [USUAL] * 14, id="a lasting rise"),
        pytest.param([USUAL] * 3 + [0.2] * 2 + [USUAL] * 3, id="a sale"),
        pytest.param(([USUAL] * 5 + [0.025] * 2) * 3, id="slow weekends"),
        pytest.param([0] * 5, id="no buys at all"),
    ],
)
def test_a_shop_s_own_ups_and_downs_are_no_holes(rates):
    assert [holes_of(rates, seed=seed) for seed in range(5)] == [[]] * 5


def test_a_small_shop_s_day_without_a_buyer_is_no_hole():
    assert holes_of([USUAL] * 20 + [0] + [USUAL] * 20, visits_a_day=60) == []


def test_a_small_shop_s_buys_that_stop_for_good_are_a_hole():
    ((since, until),) = holes_of([USUAL] * 30 + [0] * 20, visits_a_day=60)
    assert since in (29, 30) and until == 50


def test_a_small_shop_s_week_with_a_stray_buyer_or_two_is_a_hole():
    for seed in range(10):
        ((since, until),) = holes_of([USUAL] * 20 + [LEFT] * 7 + [USUAL] * 20, 200, seed)
        assert abs(since - 20) <= 1 and abs(until - 27) <= 1


def test_an_outage_is_found_to_the_hour_across_midnight():
    lasts = np.arange(0, 10 * DAY, HOUR // 100)
    outage = (lasts >= 4 * DAY + 18 * HOUR) & (lasts < 5 * DAY + 6 * HOUR)
    ((since, until),) = find_holes(lasts, (np.arange(len(lasts)) % 20 == 0) & ~outage)
    assert (round(since / HOUR), round(until / HOUR)) == (4 * 24 + 18, 5 * 24 + 6)
