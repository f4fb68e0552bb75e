import numpy as np
import pytest
from scipy import stats

from willbuy.actions.intervals import compare_means, compare_rates, visitors_needed


def flags(true, size):
    return np.arange(size) < true


@pytest.mark.parametrize(
    ("one", "two", "interval"),
    [((56, 70), (48, 80), (0.0524, 0.3339)), ((0, 10), (0, 20), (-0.1611, 0.2775))],
)
def test_rates_get_the_intervals_that_newcombe_published(one, two, interval):
    assert compare_rates(flags(*one), flags(*two)).interval == pytest.approx(interval, abs=1e-4)


def test_means_get_student_s_interval():
    one, two = np.array([0, 0, 5, 90.0, 0, 12]), np.array([0, 7.0, 0])
    expected = stats.ttest_ind(one, two).confidence_interval()
    assert compare_means(one, two).interval == pytest.approx(tuple(expected))


def test_with_the_visitors_needed_a_gain_shows_in_about_four_tries_of_five():
    random, size = np.random.default_rng(0), visitors_needed(0.3, 0.1, 0.1)
    tries = [
        compare_rates(random.random(size * 9 // 10) < 0.33, random.random(size // 10) < 0.3)
        for _ in range(200)
    ]
    assert np.mean([each.interval[0] > 0 for each in tries]) == pytest.approx(0.8, abs=0.07)
