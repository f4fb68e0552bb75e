import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from willbuy.engine.models.cascade import Stage
from willbuy.engine.models.model import Model
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.fitting import fit, refit, train
from willbuy.offline.training.quality import ScoredExamples, gains, simple_rule
from willbuy.offline.training.recipes import DEFAULT, RECIPES, recipe_named
from willbuy.offline.training.run import Run
from willbuy.offline.training.thresholds import _best_alpha
from willbuy.offline.training.tuning import tune_cascade
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import MAX_TIME, MIN_TIME

# The least AUC, the least share of the best score, and the most calibration error (true
# probabilities would show about 0.009). The paper's recipes score lower here because Algorithm 1
# has 120 thresholds to set from some 200 buyers.
BOUNDS = {
    "default": (0.71, 0.15, 0.013),
    "paper-gbm": (0.71, 0.095, 0.013),
    "paper-nn-plain": (0.70, 0.08, 0.018),
    "paper-nn": (0.70, 0.08, 0.015),
    "paper-nn-pruned": (0.71, 0.11, 0.015),
    "paper": (0.71, 0.12, 0.015),
}


def assert_calibrated(scored):
    """Allow for the noise of both the tuning's buyers and these."""
    assert scored.probability.sum() == pytest.approx(scored.bought.sum(), rel=0.25, abs=12)


def item_gap(cascade, examples):
    """Give how far the published item probabilities of buyers lie above the share bought."""
    buyers = examples[examples.bought]
    scores = cascade.score(replace(buyers.features, rows=np.arange(len(buyers.item_bought))))
    return scores.item_probability.mean() - buyers.item_bought[scores.item_rows].mean()


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_learns_and_is_calibrated_also_where_pruning_drops(name, dataset, model):
    if name not in ("default", "paper-gbm") and not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    # A random split, so that nothing drifts.
    lots = np.random.default_rng(0).integers(4, size=len(dataset.visits))
    parts = dataset.visits[lots < 2], dataset.visits[lots == 2]
    test = dataset.visits[lots == 3]
    files = Model(fit(RECIPES[name], *parts, Run()), model.live).to_files()
    cascade = Model.from_files(files).finished
    scored = ScoredExamples.of(cascade, test)
    quality = scored.quality()
    auc, share_of_best, calibration_error = BOUNDS[name]
    assert quality.auc > auc and quality.score > share_of_best * quality.max_score
    assert quality.calibration_error < calibration_error
    assert_calibrated(scored)
    assert 0 < cascade.score(test.features).item_probability.max() <= 1
    assert abs(item_gap(cascade, test)) < 0.1  # three standard errors, on some 200 items
    if RECIPES[name].pruned:
        is_dropped = np.ones(len(test), bool)
        is_dropped[cascade.gate(test.features)[1]] = False
        assert is_dropped.mean() > 0.3 and not scored.will_buy[is_dropped].any()
        assert_calibrated(scored[is_dropped])


def test_the_papers_item_probabilities_are_calibrated_though_its_two_models_disagree(dataset):
    lots = np.random.default_rng(0).integers(3, size=len(dataset.visits))
    learn, valid, test = (dataset.visits[lots == lot] for lot in range(3))
    sound = fit(RECIPES["paper-gbm"], learn, valid, Run())
    low = msgspec.structs.replace(sound, item=Stage(sound.item.predictors, intercept=-1))
    assert abs(item_gap(tune_cascade(low, valid), test)) < 0.1


def test_the_same_data_and_seed_give_the_same_model(model, halves):
    assert train(DEFAULT, halves[0], Run(seed=0)).to_files() == model.to_files()
    assert train(DEFAULT, halves[0], Run(seed=1)).to_files() != model.to_files()


def test_the_same_seed_gives_the_same_network(halves):
    pytest.importorskip("torch")
    parts = halves[0].visits[:2000], halves[1].visits[:2000]
    assert fit(RECIPES["paper-nn"], *parts, Run()) == fit(RECIPES["paper-nn"], *parts, Run())


def test_the_model_beats_the_simple_rule_and_on_prefixes_the_live_model_beats_it(model, halves):
    known, later = halves
    assert (
        ScoredExamples.of(model.finished, later.visits).auc()
        > simple_rule(known.visits, later.visits).auc()
    )
    live, finished = (
        ScoredExamples.of(each, later.prefixes) for each in (model.live, model.finished)
    )
    assert live.quality().log_loss < finished.quality().log_loss


def test_algorithm_1_finds_the_best_thresholds_for_one_item_visits(dataset):
    random = np.random.default_rng(0)
    labels = dataset.visits.labels[:400]
    bought = labels["basket"] > 0
    visit, item = (random.random((2, 400)) * 3 + bought).round() / 5 + 0.1
    gain = gains(np.array(True), bought, bought / labels["basket"].clip(1), 0.05)
    alpha, beta = _best_alpha(visit, item[None], bought[None], labels, 0.05)
    cuts = np.arange(6) / 5
    best = max(gain[(visit > one) & (item > two)].sum() for one in cuts for two in cuts)
    assert gain[(visit > alpha) & (item > beta[0])].sum() == pytest.approx(best)


def test_the_baseline_has_the_settings_that_the_docs_give():
    [gbm] = RECIPES["paper-gbm"].learners
    words = "depth {max_depth}, eta {eta}, min_child_weight {min_child_weight}, "
    words += "subsample {subsample}"
    docs = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
    assert f"{words.format(**gbm.parameters(1000, 1))}, up to {gbm.max_trees} trees" in docs


def test_a_recipe_that_cannot_run_says_what_to_do(monkeypatch):
    with pytest.raises(WillbuyError, match="Choose from default, "):
        recipe_named("best")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(WillbuyError, match="extra `nn`"):
        recipe_named("paper")
    assert recipe_named("paper-gbm") is RECIPES["paper-gbm"]


def test_on_a_real_shop_paper_gbm_matches_an_independent_one_and_default_beats_it(
    real_data, past_of
):
    visits = build_dataset(past_of(real_data / "electronics"), MIN_TIME, MAX_TIME, Run()).visits
    assert (len(visits), visits.buyers) == (42_833, 1624)
    known, test = visits[: len(visits) * 3 // 4], visits[len(visits) * 3 // 4 :]
    parts = known[: len(known) * 3 // 4], known[len(known) * 3 // 4 :]
    paper, ours = (
        ScoredExamples.of(refit(recipe, fit(recipe, *parts, Run()), known, Run()), test).quality()
        for recipe in (RECIPES["paper-gbm"], DEFAULT)
    )
    assert paper.auc >= 0.800 - 0.015 and paper.score >= 185.6 * 0.93
    assert ours.auc > paper.auc and ours.score > paper.score
