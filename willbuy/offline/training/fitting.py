"""Follow a recipe: fit predictors on earlier visits, tune on later ones, and refit on all."""

from dataclasses import replace as change

import numpy as np
from msgspec.structs import replace
from sklearn.metrics import log_loss

from willbuy.engine.models.cascade import Cascade, Gate, Stage
from willbuy.engine.models.decision import ExpectedScore, Rule, Thresholds
from willbuy.engine.models.model import Model
from willbuy.engine.models.predictors import TREE, Inputs, Trees
from willbuy.offline.training.boosting import Boosting, constant
from willbuy.offline.training.examples import Dataset, Examples, Rows
from willbuy.offline.training.recipes import LIVE, Recipe
from willbuy.offline.training.regression import MAX_ITEMS, MAX_ROWS, with_regression
from willbuy.offline.training.run import Run
from willbuy.offline.training.side_models import with_side_models
from willbuy.offline.training.tuning import calibrated, levelled, tune_cascade

VALIDATION = 0.25
"""The share of the buyers, the latest, on which training stops and tunes."""


def train(recipe: Recipe, data: Dataset, run: Run) -> Model:
    """Train a candidate that knows nothing but `data`. `extend` completes it."""
    earlier, later = data.split(data.time_of(1 - VALIDATION))
    finished = fit(recipe, earlier.visits, later.visits, run)
    live = fit(LIVE, earlier.prefixes, later.prefixes, run)
    return Model(refit(recipe, finished, data.visits, run), refit(LIVE, live, data.prefixes, run))


def extend(recipe: Recipe, model: Model, unseen: Dataset, data: Dataset, run: Run) -> Model:
    """Train on all of `data`, of which `model` was trained on all but `unseen`."""
    if recipe.as_in_paper:
        earlier, later = data.split(data.time_of(1 - VALIDATION))
        finished = fit(recipe, earlier.visits, later.visits, run)
    else:
        finished = refit(recipe, tune_cascade(model.finished, unseen.visits), data.visits, run)
    live = refit(LIVE, tune_cascade(model.live, unseen.prefixes), data.prefixes, run)
    return with_side_models(Model(finished, live), data, run)


def fit(recipe: Recipe, train: Examples, valid: Examples, run: Run) -> Cascade:
    """Fit both stages on `train`. `valid` stops them early, and tunes."""
    gate, learn, check = None, train, valid
    if recipe.pruned:
        first = fit(change(recipe, learners=recipe.learners[:1], pruned=False), train, valid, run)
        assert isinstance(first.rule, Thresholds)
        gate = Gate(first.visit, first.rule)
        learn, check = train[gate(train.features)[1]], valid[gate(valid.features)[1]]
    vocabulary = learn.most_clicked(recipe.indicators)
    rows = _visit_rows(recipe, learn)
    inputs = Inputs(
        recipe.visit if recipe.as_in_paper else rows.varying(recipe.visit), (), vocabulary
    )
    visit = _fit_stage(recipe, inputs, rows, _visit_rows(recipe, check), run)
    if recipe.regression and check.by_visit().has_both_labels:
        choices = visit, _with_regression(recipe, visit, learn)
        visit = min(choices, key=lambda stage: _loss(stage, check.by_visit()))
    inputs = Inputs(recipe.context, recipe.item, vocabulary)
    item = _fit_stage(recipe, inputs, _item_rows(recipe, learn), _item_rows(recipe, check), run)
    untuned: Rule = Thresholds([], []) if recipe.as_in_paper else ExpectedScore(0.5)
    return tune_cascade(Cascade(visit, item, untuned, gate), valid)


def refit(recipe: Recipe, cascade: Cascade, examples: Examples, run: Run) -> Cascade:
    """Fit again on more examples, and keep the tuning. The paper's recipes do not."""
    if recipe.as_in_paper:
        return cascade
    rows = _visit_rows(recipe, examples)
    visit = _refit_stage(recipe, cascade.visit, Inputs(rows.varying(recipe.visit)), rows, run)
    if cascade.visit.shares:
        visit = _with_regression(recipe, visit, examples)
    if recipe.of_prefixes:
        # Calibration made up for a change in the buy rate, which the new trees have now seen.
        visit = levelled(visit, examples[len(examples) // 2 :].by_visit())
    inputs = cascade.item.predictors[0].inputs
    item = _refit_stage(recipe, cascade.item, inputs, _item_rows(recipe, examples), run)
    return replace(cascade, visit=visit, item=item)


def _fit_stage(recipe: Recipe, inputs: Inputs, train: Rows, valid: Rows, run: Run) -> Stage:
    if not (train.has_both_labels and valid.has_both_labels):
        return Stage((constant(inputs, train),))
    return Stage(tuple(learner.fit(inputs, train, valid, run) for learner in recipe.learners))


def _refit_stage(recipe: Recipe, stage: Stage, inputs: Inputs, rows: Rows, run: Run) -> Stage:
    (learner,), trees = recipe.learners, stage.predictors[0]
    assert isinstance(learner, Boosting) and isinstance(trees, Trees)
    if count := len(trees.trees) // TREE.itemsize:
        trees = learner.fit_all(inputs, rows, count, run)
    return replace(stage, predictors=(trees,), shares=())


def _with_regression(recipe: Recipe, stage: Stage, examples: Examples) -> Stage:
    latest = examples[-MAX_ROWS:]
    vocabulary = latest.most_clicked(0 if recipe.of_prefixes else MAX_ITEMS)
    return with_regression(stage, _visit_rows(recipe, latest), vocabulary)


def _visit_rows(recipe: Recipe, examples: Examples) -> Rows:
    """Weigh long prefixes less, or a few long visits would outweigh all first clicks."""
    rows = examples.by_visit()
    if not recipe.of_prefixes:
        return rows
    return change(rows, weights=rows.weights / np.sqrt(examples.labels["length"]))


def _loss(stage: Stage, rows: Rows) -> float:
    probability = calibrated(stage, rows)(rows.features)
    return float(log_loss(rows.labels, probability, sample_weight=rows.weights))


def _item_rows(recipe: Recipe, examples: Examples) -> Rows:
    return (examples if recipe.as_in_paper else examples[examples.bought]).by_item()
