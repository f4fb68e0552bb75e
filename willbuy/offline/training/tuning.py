"""Fit calibration and the decision rule, on visits that the predictors have not seen."""

import numpy as np
from msgspec.structs import replace
from scipy.optimize import brentq

from willbuy.engine.kernel import Array
from willbuy.engine.models.cascade import Cascade, Gate, Stage
from willbuy.engine.models.decision import (
    ExpectedScore,
    Thresholds,
    best_baskets,
    likeliest_first,
    ratio_logits,
    top,
)
from willbuy.engine.models.model import Model
from willbuy.engine.models.predictors import logit, sigmoid
from willbuy.offline.training.examples import Dataset, Examples, Rows
from willbuy.offline.training.quality import jaccard_of
from willbuy.offline.training.side_models import with_percentiles
from willbuy.offline.training.thresholds import choose_thresholds

# How far a calibration's slope and level are expected to move. A few dozen buyers then change it
# little, and a few thousand decide it.
_SLOPE_SD, _LEVEL_SD = 0.15, 0.2
_PRIOR_BUYERS = 20


def tune(model: Model, unseen: Dataset) -> Model:
    finished = tune_cascade(model.finished, unseen.visits)
    model = replace(model, finished=finished, live=tune_cascade(model.live, unseen.prefixes))
    return with_percentiles(model, unseen) if model.percentiles and len(unseen.prefixes) else model


def tune_cascade(cascade: Cascade, valid: Examples) -> Cascade:
    if not len(valid):
        return cascade
    rate = valid.buy_rate
    if cascade.gate:
        gate, valid = _tune_gate(cascade.gate, valid)
        cascade = replace(cascade, gate=gate)
    visit = calibrated(cascade.visit, valid.by_visit())
    if isinstance(cascade.rule, Thresholds):
        outputs = visit(valid.features), cascade.item(valid.features)
        return replace(cascade, visit=visit, rule=_tune_rule(cascade.rule, valid, *outputs, rate))
    buyers = valid[valid.bought]
    item = calibrated(cascade.item, buyers.by_item())
    return Cascade(visit, item, ExpectedScore(rate, _jaccard_scale(item, buyers)))


def calibrated(stage: Stage, rows: Rows) -> Stage:
    line = _best_line(stage.raw_logits(rows.features), rows, stage.slope, stage.intercept)
    return Stage(stage.predictors, *line, stage.shares)


def levelled(stage: Stage, rows: Rows) -> Stage:
    """Move a stage's intercept until it expects as many buyers as the rows have."""
    if not rows.has_both_labels:
        return stage
    logits, buyers = stage.slope * stage.raw_logits(rows.features), rows.weights @ rows.labels
    intercept = brentq(lambda each: rows.weights @ sigmoid(logits + each) - buyers, -60, 60)
    return replace(stage, intercept=float(intercept))


def _tune_gate(gate: Gate, valid: Examples) -> tuple[Gate, Examples]:
    """Calibrate the gate's model, and give the visits that pass.

    All visits calibrate: alpha was chosen to leave few of these buyers among those that stop, so
    they alone would give too low a probability.
    """
    first = gate.first(valid.features)
    passes = gate.rule.within_reach(first, valid.features.sizes)
    line = _best_line(logit(first), valid.by_visit(), gate.slope, gate.intercept)
    return Gate(gate.first, gate.rule, *line), valid[passes]


def _tune_rule(
    old: Thresholds, valid: Examples, visit: Array, item: Array, rate: float
) -> Thresholds:
    """Choose the thresholds, and calibrate what is published for the items of buyers."""
    logits = ratio_logits(item, visit.repeat(valid.features.sizes))
    of_buyers = logits[valid.features.item_places(valid.bought)]
    slope, intercept = _best_line(
        of_buyers, valid[valid.bought].by_item(), old.slope, old.intercept
    )
    return replace(choose_thresholds(valid, visit, item, rate), slope=slope, intercept=intercept)


def _best_line(logits: Array, rows: Rows, slope: float, intercept: float) -> tuple[float, float]:
    """Fit Platt's scaling by Newton's method, with the line so far as the prior."""
    if not len(logits):
        return slope, intercept
    # About this centre, slope and level are nearly independent.
    centre = np.average(logits, weights=rows.weights * sigmoid(logits) * sigmoid(-logits))
    design = np.column_stack((logits - centre, np.ones(len(logits))))
    start, precision = (
        np.array([slope, intercept + slope * centre]),
        np.array([_SLOPE_SD, _LEVEL_SD]) ** -2,
    )
    line = start
    for _ in range(50):
        fitted = sigmoid(design @ line)
        gradient = design.T @ (rows.weights * (fitted - rows.labels)) + precision * (line - start)
        curvature = design.T * (rows.weights * fitted * (1 - fitted)) @ design + np.diag(precision)
        step = np.linalg.solve(curvature, gradient)
        line = line - step / max(1, 2 * np.abs(step).max())  # A full step could overshoot.
        if np.abs(step).max() < 1e-6:
            break
    slope = max(float(line[0]), 0.05)  # Calibration never turns the ranking round.
    return slope, float(line[1] - slope * centre)


def _jaccard_scale(item: Stage, buyers: Examples) -> float:
    """Compare the Jaccard reached with that expected, which knows of no unclicked purchase."""
    bounds, output = buyers.features.bounds, item(buyers.features)
    order = likeliest_first(bounds, output)
    sizes, expected = best_baskets(bounds, output[order])
    items = order[top(bounds, sizes)]
    reached = jaccard_of(buyers, np.arange(len(buyers)).repeat(sizes), items)
    prior = _PRIOR_BUYERS / 2
    return float((reached.sum() + prior) / (expected.sum() + prior))
