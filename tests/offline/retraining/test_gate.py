from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from willbuy.offline.retraining.gate import check_kinds, judge, sanity_check
from willbuy.offline.training.quality import ScoredExamples
from willbuy.offline.training.trial import HoldoutScores

FIRST = 1000  # the first held-out visit's last click


def scores(candidate, current=None, rule=0, visits=4000, prefixes=1, seed=0):
    """Models are given by how much they know: 0 is chance, and 1 an AUC of 0.76."""
    random = np.random.default_rng(seed)
    bought, shared = random.random(visits) < 0.05, random.normal(size=visits)
    rows = np.arange(visits).repeat(prefixes)

    def scored(skill):
        noise = 0.95 * shared + 0.31 * random.normal(size=visits)
        probability = expit(-3.3 + skill * bought + noise)
        columns = probability, probability > 0.06, bought * 0.75, bought, np.ones(visits)
        return ScoredExamples(*columns)[rows]

    places = np.arange(0 if current is None else len(rows))
    own, theirs = scored(candidate), scored(current or 0)[places]
    return HoldoutScores(rows, own, scored(rule), places, theirs)


def trial(candidate, current=None, live=None, has_current=False, **options):
    finished = scores(candidate, current, **options)
    return SimpleNamespace(
        finished=finished,
        live=live or finished,
        has_current=has_current or current is not None,
        period=(FIRST, 2 * FIRST),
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


def test_a_worse_live_model_is_refused_though_the_other_is_better():
    verdict = judge(trial(1.5, 1, live=scores(0.7, 1)))
    assert not verdict.passed and "worse than the current model" in verdict.why


def test_a_visits_prefixes_count_as_one_observation():
    lives = (scores(1, 1, visits=1000, prefixes=10, seed=seed) for seed in range(40))
    assert sum(judge(trial(1.5, 1, live=live)).passed for live in lives) >= 38


@pytest.mark.parametrize("current", [None, 1])
@pytest.mark.parametrize("part", ["finished", "live"])
def test_a_candidate_below_the_simple_rule_is_refused(part, current):
    comparison = trial(1, current, has_current=True)
    assert judge(comparison).passed
    setattr(comparison, part, scores(1, current, rule=1.3))
    verdict = judge(comparison)
    assert not verdict.passed and "worse than the simple rule" in verdict.why


def test_a_candidate_below_the_simple_rule_replaces_a_model_that_is_worse_still():
    verdict = judge(trial(1, 0.5, rule=1.3))
    assert verdict.passed and "Both are worse than the simple rule" in verdict.why


def test_a_first_model_below_the_simple_rule_serves_and_says_so():
    verdict = judge(trial(1, rule=1.3))
    assert verdict.passed and "worse than the simple rule" in verdict.why


@pytest.mark.parametrize(
    ("kind", "before", "now", "visits", "is_lost"),
    [
        ("cart", 0.08, 0.0, 1000, True),
        ("cart", 0.08, 0.01, 1000, True),
        ("cart", 0.08, 0.04, 1000, False),
        ("cart", 0.0, 0.08, 1000, False),
        ("identify", 0.003, 0.0, 1000, False),  # Chance explains it.
        ("buy", 0.05, 0.0, 1000, False),  # Orders that come late are in no visit.
    ],
)
def test_a_kind_is_lost_when_little_is_left_beyond_chance(kind, before, now, visits, is_lost):
    assert bool(check_kinds({kind: before}, {kind: now}, visits)) == is_lost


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
    assert "rollback stands" in judge(trial(1.5, has_current=True), rolled_back_until=FIRST).why
