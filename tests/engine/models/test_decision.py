import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.accuracy import basket_jaccards
from willbuy.engine.features.compute import bounds_of
from willbuy.engine.models.decision import ExpectedScore, Thresholds, best_baskets, likeliest_first

visits = st.lists(st.lists(st.floats(0.01, 0.99), min_size=1, max_size=5), min_size=1, max_size=3)


def slow_expected_jaccard(ranked, size):
    total = 0
    for buys in product((0, 1), repeat=len(ranked)):
        chance = math.prod(p if buy else 1 - p for p, buy in zip(ranked, buys, strict=True))
        total += chance * sum(buys[:size]) / (size + sum(buys[size:]))
    return total


@given(visits)
def test_the_best_basket_is_the_best_over_all_outcomes(probabilities):
    bounds, flat = bounds_of(np.array(list(map(len, probabilities)))), np.concatenate(probabilities)
    sizes, jaccards = best_baskets(bounds, flat[likeliest_first(bounds, flat)])
    for own, size, jaccard in zip(probabilities, sizes, jaccards, strict=True):
        slow = [slow_expected_jaccard(sorted(own)[::-1], k + 1) for k in range(len(own))]
        assert jaccard == pytest.approx(max(slow)) == slow[size - 1]


def test_a_visit_is_predicted_when_that_gains_on_average():
    # With v = 0.05 and J = 0.9, a hit gains 0.95 and a miss loses 0.05.
    chosen = ExpectedScore(0.05).choose(np.array([0.049, 0.051]), np.arange(3), np.full(2, 0.9))
    assert chosen.tolist() == [False, True]


def test_the_papers_rule_caps_sizes_at_15_and_ranks_at_7():
    rule = Thresholds([0.5] * 14 + [0.1], [[0.9] * 7] * 14 + [[0.2] * 7])
    assert rule.within_reach(np.full(2, 0.3), np.array([14, 20])).tolist() == [False, True]
    chosen = rule.choose(np.array([0.3]), np.array([0, 20]), np.full(20, 0.5))
    assert chosen.tolist() == [True] * 7 + [False] * 13


def test_the_best_basket_beats_the_winners_threshold_on_their_own_probabilities(real_data):
    theirs, ours = basket_jaccards(real_data / "yoochoose" / "item-probabilities.csv")
    assert theirs.mean() == pytest.approx(0.7652, abs=1e-4)
    assert ours.mean() >= 0.772
