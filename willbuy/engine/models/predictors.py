"""Trained predictors as plain arrays, so that scoring needs no XGBoost, scikit-learn or torch.

XGBoost's own predictor costs more per call than a small batch of live scores does here.
"""

import functools
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from willbuy.engine.features.columns import FEATURES, PLACES
from willbuy.engine.features.compute import Features, bounds_of
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.visits import ranges

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NODE = np.dtype(
    [
        ("threshold", "<f4"),  # a value from here up goes right
        ("left", "<u4"),  # the right child follows the left; a leaf is its own left child
        ("value", "<f4"),  # a leaf's logit, or the mean of the leaves below
        ("column", "<u2"),
        ("zero_right", "u1"),  # 0 is sparse input's missing value, with a way of its own
        ("spare", "u1"),
    ]
)
TREE = np.dtype([("root", "<u4"), ("depth", "<u4")])

_SLICE = 2048  # visits whose input is built at once
_BLOCK = 64  # rows that go down a tree side by side, which hides the latency of each step
_SCALES = {"ms": 0.001, "ago": 0.001, "share": 200}


class Inputs(msgspec.Struct, frozen=True):
    """What a predictor reads. With item features it has a row for each item, else each visit."""

    visit: tuple[str, ...]
    item: tuple[str, ...] = ()
    vocabulary: bytes = b""  # the sorted keys of the items that have an indicator

    def __post_init__(self) -> None:
        if unknown := set(self.names) - FEATURES.keys():
            raise ValueError(f"it needs unknown features: {', '.join(sorted(unknown))}")

    @property
    def names(self) -> tuple[str, ...]:
        return self.item + self.visit

    @property
    def keys(self) -> Array:
        return np.frombuffer(self.vocabulary, np.int64)

    def dense(self, features: Features) -> Array:
        by_visit = features.visits.take(_places(self.visit), axis=1)
        if not self.item:
            return by_visit
        by_item = features.items.take(_places(self.item), axis=1)
        return np.hstack((by_item, by_visit.repeat(features.sizes, axis=0)))

    def logarithms(self, features: Features) -> Array:
        """Give log(1 + value), with times in seconds and shares in half percents."""
        logs: Array = np.log(1 + np.maximum(self.dense(features), 0) * _scales(self.names))
        return logs

    def places(self, keys: Array) -> tuple[Array, Array]:
        """Give the places of the items that have an indicator, and those of their indicators."""
        columns = self.keys.searchsorted(keys)
        known = np.flatnonzero(np.append(self.keys, 0)[columns] == keys)  # No key is 0.
        return known, columns[known]

    def indicators(self, features: Features) -> "csr_array":
        """Give 1 for each clicked item, and in an item's own row -1 for that item."""
        from scipy.sparse import csr_array  # The default recipe scores without its import time.

        known, columns = self.places(features.keys)
        bounds, values = np.searchsorted(known, features.bounds), np.ones(len(known), np.float32)
        if self.item:
            starts, stops = bounds[:-1].repeat(features.sizes), bounds[1:].repeat(features.sizes)
            at, bounds = ranges(starts, stops), bounds_of(stops - starts)
            is_own = known[at] == np.arange(len(starts)).repeat(stops - starts)
            columns, values = columns[at], np.where(is_own, np.float32(-1), np.float32(1))
        return csr_array((values, columns, bounds), shape=(len(bounds) - 1, len(self.keys)))


@functools.cache
def _places(wanted: tuple[str, ...]) -> Array:
    return np.array([PLACES[name] for name in wanted], np.intp)


@functools.cache
def _scales(wanted: tuple[str, ...]) -> Array:
    return np.array([_SCALES.get(FEATURES[name].unit, 1) for name in wanted], np.float32)


class Trees(msgspec.Struct, frozen=True, tag="trees"):
    inputs: Inputs
    bias: float
    trees: bytes  # of TREE
    nodes: bytes  # of NODE

    def __post_init__(self) -> None:
        """Check every index, since the kernels do not."""
        trees, nodes = self._arrays()
        width = len(self.inputs.names) + len(self.inputs.keys)
        may_go_right = ~np.isnan(nodes["threshold"]) | (nodes["zero_right"] > 0)
        children = nodes["left"].astype(np.int64) + may_go_right
        if (
            np.any(trees["root"] >= len(nodes))
            or np.any(children >= len(nodes))
            or np.any(nodes["column"] >= width)
        ):
            raise ValueError("a tree points outside itself")

    def logits(self, features: Features) -> Array:
        return self.bias + _sum_leaves(*self._walk(features))

    def contributions(self, features: Features) -> Array:
        """Give how far each named input moved each row's logit."""
        return _trace_paths(*self._walk(features))[:, : len(self.inputs.names)]

    def _arrays(self) -> tuple[Array, Array]:
        return np.frombuffer(self.trees, TREE), np.frombuffer(self.nodes, NODE)

    def _walk(self, features: Features) -> tuple[Array, Array, Array, bool]:
        matrix, is_sparse = self.inputs.dense(features), bool(self.inputs.vocabulary)
        if is_sparse:
            matrix = np.hstack((matrix, self.inputs.indicators(features).toarray()))
        return *self._arrays(), matrix, is_sparse


class Network(msgspec.Struct, frozen=True, tag="network"):
    """One hidden layer of ReLUs over log(1 + feature), and the indicators."""

    inputs: Inputs
    bias: float
    hidden_weights: bytes  # float32, a row for each input
    hidden_bias: bytes
    output_weights: bytes

    def __post_init__(self) -> None:
        width, size = len(self.inputs.names) + len(self.inputs.keys), len(self.hidden_bias)
        if len(self.hidden_weights) != width * size or len(self.output_weights) != size:
            raise ValueError("a network's layers do not fit each other")

    def logits(self, features: Features) -> Array:
        bias, output = (
            np.frombuffer(each, "<f4") for each in (self.hidden_bias, self.output_weights)
        )
        weights = np.frombuffer(self.hidden_weights, "<f4").reshape(-1, len(bias))
        named = len(self.inputs.names)
        # In float32, BLAS would round a row differently from one batch size to the next.
        hidden = np.log1p(self.inputs.dense(features), dtype=np.float64) @ weights[:named] + bias
        if self.inputs.vocabulary:
            hidden += self.inputs.indicators(features) @ weights[named:]
        logits: Array = np.maximum(hidden, 0) @ output + self.bias
        return logits


class Linear(msgspec.Struct, frozen=True, tag="linear"):
    """A logistic regression over a visit's logarithms and indicators."""

    inputs: Inputs
    bias: float
    weights: bytes  # float64, one for each input

    def __post_init__(self) -> None:
        if len(self.weights) != 8 * (len(self.inputs.names) + len(self.inputs.keys)):
            raise ValueError("a regression's weights do not fit its inputs")

    def logits(self, features: Features) -> Array:
        weights, named = np.frombuffer(self.weights, "<f8"), len(self.inputs.names)
        known, columns = self.inputs.places(features.keys)
        owners = np.arange(len(features)).repeat(features.sizes)[known]
        logits: Array = (self.inputs.logarithms(features) * weights[:named]).sum(axis=1) + self.bias
        return logits + np.bincount(owners, weights[named + columns], len(features))


Predictor = Trees | Network | Linear


def blend(
    predictors: tuple[Predictor, ...], features: Features, shares: tuple[float, ...] = ()
) -> Array:
    """Give the mean of the predictors' probabilities, weighted by their shares if they have any."""
    if len(features) > _SLICE:
        parts = (features[at : at + _SLICE] for at in range(0, len(features), _SLICE))
        return np.concatenate([blend(predictors, part, shares) for part in parts])
    pairs = zip(predictors, shares or [1 / len(predictors)] * len(predictors), strict=True)
    return functools.reduce(
        np.add, (share * sigmoid(each.logits(features)) for each, share in pairs)
    )


def sigmoid(logits: Array) -> Array:
    probability: Array = 1 / (1 + np.exp(-logits.clip(-30, 30)))
    return probability


def logit(probability: Array) -> Array:
    logits: Array = np.log(probability) - np.log1p(-probability)
    return logits


@kernel
def _child(node: np.record, value: float, is_sparse: bool) -> int:
    """Take no branch that depends on the value: it would be mispredicted half of the time."""
    goes_right = value >= node.threshold
    if is_sparse:
        goes_right = (value == 0) & (node.zero_right != 0) | (value != 0) & goes_right
    return node.left + goes_right  # type: ignore[no-any-return]


@kernel
def _sum_leaves(trees: Array, nodes: Array, matrix: Array, is_sparse: bool) -> Array:
    totals, at = np.zeros(len(matrix)), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(matrix), _BLOCK):
        block, sums = matrix[start : start + _BLOCK], totals[start : start + _BLOCK]
        for tree in range(len(trees)):
            for row in range(len(block)):
                at[row] = trees[tree].root
            for _ in range(trees[tree].depth):
                for row in range(len(block)):
                    node = nodes[at[row]]
                    at[row] = _child(node, block[row, node.column], is_sparse)
            for row in range(len(block)):
                sums[row] += nodes[at[row]].value
    return totals


@kernel
def _trace_paths(trees: Array, nodes: Array, matrix: Array, is_sparse: bool) -> Array:
    moved = np.zeros(matrix.shape)
    for row in range(len(matrix)):
        for tree in range(len(trees)):
            node = nodes[trees[tree].root]
            for _ in range(trees[tree].depth):
                child = nodes[_child(node, matrix[row, node.column], is_sparse)]
                moved[row, node.column] += child.value - node.value
                node = child
    return moved
