"""Gradient-boosted trees: trained by XGBoost, and handed over as the engine's arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from willbuy.engine.kernel import Array
from willbuy.engine.models.predictors import NODE, TREE, Inputs, Trees, logit
from willbuy.offline.training.examples import Rows
from willbuy.offline.training.run import Run
from willbuy.schemas.errors import WillbuyError

try:
    import xgboost
except ValueError as error:  # XGBoostError, which cannot be imported then.
    raise WillbuyError(
        "Training needs XGBoost, which could not load its library. It needs OpenMP: on macOS, run "
        f"`brew install libomp`. XGBoost says: {str(error).strip().splitlines()[-1]}"
    ) from None

_MANY_ROWS = 20_000
_BATCH = 50_000  # visits whose input is built at once


@dataclass(frozen=True, slots=True)
class Boosting:
    """When to stop, and XGBoost's parameters for the rarer label's rows and `rows_per_buyer`."""

    parameters: Callable[[int, float], dict[str, Any]]
    max_trees: int
    patience: int

    def fit(self, inputs: Inputs, train: Rows, valid: Rows, run: Run) -> Trees:
        """Add trees for as long as they help on `valid`."""
        booster = self.grow(inputs, train, valid, self.max_trees, run)
        return export(booster[: booster.best_iteration + 1], inputs, prior(train))

    def fit_all(self, inputs: Inputs, train: Rows, count: int, run: Run) -> Trees:
        """Grow a given number of trees."""
        return export(self.grow(inputs, train, None, count, run), inputs, prior(train))

    def grow(
        self, inputs: Inputs, train: Rows, valid: Rows | None, count: int, run: Run
    ) -> xgboost.Booster:
        rarer = min(np.count_nonzero(train.labels), np.count_nonzero(~train.labels))
        parameters = {"objective": "binary:logistic", "base_score": prior(train), "seed": run.seed}
        parameters |= {"max_bin": 256} | self.parameters(int(rarer), train.rows_per_buyer)
        # Threads gain little on few rows, and wait for each other when a worker shares the cores.
        parameters["nthread"] = threads = 0 if len(train.labels) > _MANY_ROWS else 1
        bins, watched = parameters["max_bin"], None
        matrix = xgboost.QuantileDMatrix(_Batches(inputs, train), max_bin=bins, nthread=threads)
        if valid:  # Not binned: XGBoost would look up every indicator of every row, each round.
            data = matrix_of(inputs, valid)
            watched = xgboost.DMatrix(data, valid.labels, weight=valid.weights, nthread=threads)
        step = f"Growing {'item' if inputs.item else 'visit'} trees"
        return xgboost.train(
            parameters,
            matrix,
            count,
            evals=[(watched, "valid")] if watched else [],
            early_stopping_rounds=self.patience if watched else None,
            verbose_eval=False,
            callbacks=[_Watch(lambda trees: run.progress(step, trees / count))],
        )


def prior(rows: Rows) -> float:
    """Give the share of positive labels, kept off 0 and 1."""
    return float((rows.weights[rows.labels].sum() + 0.5) / (rows.weights.sum() + 1))


def constant(inputs: Inputs, rows: Rows) -> Trees:
    """Give no trees at all, for rows that hold nothing to learn."""
    return Trees(inputs, float(logit(np.array(prior(rows)))), b"", b"")


def matrix_of(inputs: Inputs, rows: Rows, part: slice = slice(None)) -> Any:
    features = rows.features[part]
    if not inputs.vocabulary:
        return inputs.dense(features)
    return sparse.hstack(
        [sparse.csr_array(inputs.dense(features)), inputs.indicators(features)], "csr"
    )


def export(booster: xgboost.Booster, inputs: Inputs, base_score: float) -> Trees:
    model = msgspec.json.decode(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    trees, nodes, root = np.zeros(len(model["trees"]), TREE), [np.empty(0, NODE)], 0
    for index, tree in enumerate(model["trees"]):
        own, depth = _nodes_of(tree)
        own["left"] += root
        trees[index] = root, depth
        nodes.append(own)
        root += len(own)
    bias = float(logit(np.array(base_score)))
    return Trees(inputs, bias, trees.tobytes(), np.concatenate(nodes).tobytes())


def _nodes_of(tree: dict[str, Any]) -> tuple[Array, int]:
    lefts, covers, values = tree["left_children"], tree["sum_hessian"], tree["split_conditions"]
    left, thresholds = np.array(lefts), np.array(values, np.float32)
    is_leaf, depths = left < 0, [0] * len(lefts)
    assert np.array_equal(np.array(tree["right_children"])[~is_leaf], left[~is_leaf] + 1)
    for at in np.flatnonzero(~is_leaf)[::-1].tolist():
        one, two = lefts[at], lefts[at] + 1
        values[at] = (values[one] * covers[one] + values[two] * covers[two]) / covers[at]
        depths[at] = max(depths[one], depths[two]) + 1
    nodes = np.zeros(len(left), NODE)
    nodes["left"] = np.where(is_leaf, np.arange(len(left)), left)
    nodes["threshold"] = np.where(is_leaf, np.nan, thresholds)
    nodes["column"], nodes["value"] = tree["split_indices"], values
    nodes["zero_right"] = np.equal(tree["default_left"], 0) & ~is_leaf
    return nodes, depths[0]


class _Batches(xgboost.DataIter):
    """Hand rows over in parts: XGBoost keeps only their bins, a quarter of the size."""

    def __init__(self, inputs: Inputs, rows: Rows) -> None:
        super().__init__()
        self._inputs, self._rows, self._at = inputs, rows, 0

    def next(self, input_data: Callable[..., None]) -> bool:
        rows, part = self._rows, slice(self._at, self._at + _BATCH)
        if self._at >= len(rows.features):
            return False
        own = rows.features.item_places(part) if self._inputs.item else part
        data = matrix_of(self._inputs, rows, part)
        input_data(data=data, label=rows.labels[own], weight=rows.weights[own])
        self._at += _BATCH
        return True

    def reset(self) -> None:
        self._at = 0


class _Watch(xgboost.callback.TrainingCallback):
    def __init__(self, tell: Callable[[int], None]) -> None:
        self._tell = tell

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._tell(epoch + 1)
        return False
