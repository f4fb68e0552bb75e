"""A logistic regression with a weight for each popular item, which small trees cannot learn."""

import warnings

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from willbuy.engine.models.predictors import Inputs, Linear
from willbuy.offline.training.examples import Examples

SHARE = 0.3
"""Its part in the blend with the trees."""

_MAX_VISITS, _MAX_ITEMS = 150_000, 5000
_INVERSE_L2 = 0.004
_ITEM_SCALE = 5  # against features of deviation 1, so that L2 holds an item's weight back less


def regress(names: tuple[str, ...], examples: Examples) -> Linear | None:
    """Learn from the latest visits, if they hold both buyers and others."""
    examples = examples[-_MAX_VISITS:]
    if not (rows := examples.by_visit()).has_both_labels:
        return None
    inputs = Inputs(names, (), examples.most_clicked(_MAX_ITEMS))
    logs = inputs.logarithms(rows.features).astype(np.float64)
    mean, scale = logs.mean(axis=0), logs.std(axis=0).clip(0.01)
    parts = sparse.csr_array((logs - mean) / scale), inputs.indicators(rows.features) * _ITEM_SCALE
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(C=_INVERSE_L2).fit(
            sparse.hstack(parts, "csr"), rows.labels, rows.weights
        )
    named, items = np.split(fitted.coef_[0], [len(names)])
    weights = np.concatenate((named / scale, items * _ITEM_SCALE))
    return Linear(inputs, float(fitted.intercept_[0] - mean @ (named / scale)), weights.tobytes())
