"""A logistic regression beside the trees: it learns smooth effects, and a weight for each item."""

import warnings

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from willbuy.engine.models.cascade import Stage
from willbuy.engine.models.predictors import Inputs, Linear
from willbuy.offline.training.examples import Rows

SHARE = 0.3
"""Its part in the blend with the trees."""

MAX_ROWS, MAX_ITEMS = 150_000, 5000
_INVERSE_L2 = 0.004
_ITEM_SCALE = 5  # against features of deviation 1, so that L2 holds an item's weight back less


def with_regression(stage: Stage, rows: Rows, vocabulary: bytes = b"") -> Stage:
    """Blend a stage's trees with a regression on the same features, if one can be fitted."""
    trees = stage.predictors[0]
    if not (linear := regress(Inputs(trees.inputs.visit, (), vocabulary), rows)):
        return stage
    return replace(stage, predictors=(trees, linear), shares=(1 - SHARE, SHARE))


def regress(inputs: Inputs, rows: Rows) -> Linear | None:
    """Learn from rows of visits, if they hold both buyers and others."""
    if not rows.has_both_labels:
        return None
    logs, names = inputs.logarithms(rows.features).astype(np.float64), inputs.visit
    mean, scale = logs.mean(axis=0), logs.std(axis=0).clip(0.01)
    matrix = (logs - mean) / scale
    if inputs.vocabulary:
        parts = sparse.csr_array(matrix), inputs.indicators(rows.features) * _ITEM_SCALE
        matrix = sparse.hstack(parts, "csr")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(C=_INVERSE_L2).fit(matrix, rows.labels, rows.weights)
    named, items = np.split(fitted.coef_[0], [len(names)])
    weights = np.concatenate((named / scale, items * _ITEM_SCALE))
    return Linear(inputs, float(fitted.intercept_[0] - mean @ (named / scale)), weights.tobytes())
