"""The paper's network: trained by torch, and handed over as the engine's arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from willbuy.engine.kernel import Array
from willbuy.engine.models.predictors import Inputs, Network, blend, logit
from willbuy.offline.training.boosting import prior
from willbuy.offline.training.examples import Rows
from willbuy.offline.training.run import Run

HALF_BATCH = 10_000


@dataclass(frozen=True, slots=True)
class NetworkLearner:
    """Cross entropy with L2 on balanced minibatches, stopped early on validation AUC."""

    hidden: int = 100
    learning_rate: float = 0.003
    l2: float = 10.0  # against the summed loss of the rarer label's rows
    max_rounds: int = 60
    patience: int = 5

    def fit(self, inputs: Inputs, train: Rows, valid: Rows, run: Run) -> Network:
        import torch  # Only this needs the extra `nn`.

        random = np.random.default_rng([run.seed, 2])
        dense, indicators = inputs.dense(train.features), inputs.indicators(train.features)
        mean, scale = _standardise(dense)
        sides = [_Side(train, label) for label in (False, True)]
        rarer = min(len(side.rows) for side in sides)
        half = min(HALF_BATCH, rarer)
        labels = torch.arange(2.0).repeat_interleave(half)

        torch.manual_seed(run.seed)
        first = torch.nn.Linear(dense.shape[1], self.hidden)
        items = torch.nn.EmbeddingBag(len(inputs.keys) + 1, self.hidden, mode="sum")
        torch.nn.init.zeros_(items.weight)
        output = torch.nn.Linear(self.hidden, 1)
        weights = [first.weight, items.weight, output.weight]
        groups = [{"params": weights, "weight_decay": self.l2 / rarer}]
        optimiser = torch.optim.Adam(
            [*groups, {"params": [first.bias, output.bias]}], self.learning_rate
        )

        def step() -> None:
            rows = np.concatenate([side.draw(half, random) for side in sides])
            hidden = first(torch.from_numpy(dense[rows]))
            hidden = hidden + items(*map(torch.from_numpy, _bags(indicators[rows])))
            logits = output(hidden.relu())[:, 0]
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
            optimiser.step()

        def export() -> Network:
            named = _array(first.weight).T / scale[:, None]
            return Network(
                inputs,
                # Balanced batches taught it that half of all rows are positive.
                bias=output.bias.item() + float(logit(np.array(prior(train)))),
                hidden_weights=np.vstack((named, _array(items.weight)[:-1])).tobytes(),
                hidden_bias=(_array(first.bias) - mean @ named).tobytes(),
                output_weights=_array(output.weight).tobytes(),
            )

        best, best_auc, best_round = export(), 0.0, 0
        for round_ in range(self.max_rounds):
            for _ in range(max(20, 2 * rarer // half)):
                step()
            network = export()
            predicted = blend((network,), valid.features)
            auc = roc_auc_score(valid.labels, predicted, sample_weight=valid.weights)
            if auc > best_auc:
                best, best_auc, best_round = network, auc, round_
            elif round_ - best_round >= self.patience:
                break
            name = "item" if inputs.item else "visit"
            run.progress(f"Training the {name} network", (round_ + 1) / self.max_rounds)
        return best


class _Side:
    """The rows of one label, to be drawn by their weights."""

    def __init__(self, rows: Rows, label: bool) -> None:
        self.rows = np.flatnonzero(rows.labels == label)
        self._reach = np.cumsum(rows.weights[self.rows])

    def draw(self, count: int, random: np.random.Generator) -> Array:
        drawn: Array = self.rows[self._reach.searchsorted(random.random(count) * self._reach[-1])]
        return drawn


def _standardise(dense: Array) -> tuple[Array, Array]:
    """Turn columns, in place, into standard scores of log(1 + value). Give mean and scale."""
    np.log1p(dense, out=dense)
    some = dense[:: len(dense) // 200_000 + 1].astype(np.float64)
    mean, scale = some.mean(axis=0).astype("<f4"), some.std(axis=0).clip(0.01).astype("<f4")
    dense -= mean
    dense /= scale
    return mean, scale


def _bags(indicators: csr_array) -> tuple[Array, Array, Array]:
    return (
        indicators.indices.astype(np.int64),
        indicators.indptr[:-1].astype(np.int64),
        indicators.data,
    )


def _array(parameter: Any) -> Array:
    array: Array = parameter.detach().numpy()
    return array
