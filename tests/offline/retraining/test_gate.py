from types import SimpleNamespace

import numpy as np
from scipy.special import expit

from willbuy.offline.retraining.gate import judge, sanity_check
from willbuy.offline.training.quality import ScoredExamples

FIRST = 1000  # the first held-out visit's last click


def trial(candidate, current=None, visits=4000, seed=0):
    """Try models that are given by how much they know: 0 is chance, and 1 an AUC of 0.76."""
    random = np.random.default_rng(seed)
    bought, shared = random.random(visits) < 0.05, random.normal(size=visits)

    def scored(skill):
        noise = 0.95 * shared + 0.31 * random.normal(size=visits)
        probability = expit(-3.3 + skill * bought + noise)
        return ScoredExamples(
            probability, probability > 0.06, bought * 0.75, bought, np.ones(visits)
        )

    return SimpleNamespace(
        candidate=scored(candidate),
        current=None if current is None else scored(current),
        held_out=SimpleNamespace(visits=SimpleNamespace(labels={"last": [FIRST]})),
    )


def passes(*skills, **options):
    return sum(judge(trial(*skills, **options, seed=seed)).passed for seed in range(100))


def test_an_equal_candidate_is_refused_only_as_often_as_chance_allows():
    assert 95 <= passes(1, 1) < 100


def test_a_candidate_that_is_a_little_worse_is_refused_because_the_test_is_paired():
    assert passes(0.85, 1) <= 5
    assert "worse than the current model" in judge(trial(0.85, 1)).why


def test_a_model_no_better_than_chance_is_refused_with_or_without_a_current_one():
    assert passes(0) <= 3 and passes(0, 0) <= 4 and passes(1) == 100


def test_under_100_unseen_buyers_sanity_checks_decide():
    verdict = judge(trial(1, 3, visits=1500))
    assert verdict.passed and "better than chance" in verdict.why


def test_a_constant_answer_is_no_better_than_chance():
    bought = np.arange(1000) % 10 == 0
    scored = ScoredExamples(np.full(1000, 0.1), bought, bought * 1.0, bought, np.ones(1000))
    assert not sanity_check(scored).passed


def test_a_model_that_tastes_have_turned_against_gives_way_to_one_at_chance():
    assert judge(trial(0, -1)).passed


def test_after_a_rollback_only_a_win_on_newer_visits_counts():
    assert judge(trial(1.5, 1), rolled_back_until=FIRST).passed
    assert not judge(trial(1.5, 1), rolled_back_until=FIRST + 1).passed
    assert not judge(trial(1, 1), rolled_back_until=FIRST).passed
    assert "rollback stands" in judge(trial(1.5), rolled_back_until=FIRST).why
