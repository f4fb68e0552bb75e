"""What a version adds to its two cascades: a further order, a return, and the percentiles.

These have a few hundred buyers to learn from, so their settings are fixed, not tuned.
"""

import numpy as np
from msgspec.structs import replace

from willbuy.engine.kernel import Array
from willbuy.engine.models.cascade import Stage
from willbuy.engine.models.model import Model, Percentiles
from willbuy.engine.models.predictors import Inputs
from willbuy.offline.training.boosting import Boosting, constant
from willbuy.offline.training.examples import RETURNED, UNKNOWN, Dataset, Examples, Rows
from willbuy.offline.training.quality import Quality, ScoredExamples
from willbuy.offline.training.recipes import FURTHER_ORDER, RETURNING, SIDE_TREES
from willbuy.offline.training.regression import with_regression
from willbuy.offline.training.run import Run

MIN_POSITIVES = 30
"""With fewer, a further order gets a constant probability, and a return gets none."""

_MAX_EXAMPLES = 200_000
_MAX_SCORES = 20_000


def with_side_models(model: Model, data: Dataset, run: Run) -> Model:
    further_order, returning = _further_order(data, run), fit_returning(leavers(data.visits), run)
    return with_percentiles(replace(model, further_order=further_order, returning=returning), data)


def with_percentiles(model: Model, data: Dataset) -> Model:
    """Note how the model's live scores of the latest visits are spread."""
    since = int(data.prefixes.labels["last"][-_MAX_SCORES:].min(initial=2**61))
    parts = data.prefixes.between(since), data.after_orders.between(since)
    scores = np.concatenate([model.score_open(part.features).probability for part in parts])
    levels, level = np.unique(scores, return_inverse=True)
    weights = np.bincount(level, np.concatenate([part.weights for part in parts]))
    percents = 100 * (np.cumsum(weights) - weights / 2) / weights.sum()  # Ties share their middle.
    kept = np.unique(np.searchsorted(percents, np.linspace(0, 100, 401)).clip(max=len(levels) - 1))
    return replace(model, percentiles=Percentiles(levels[kept].tolist(), percents[kept].tolist()))


def leavers(visits: Examples) -> Examples:
    """Give the latest visits that did not buy and whose 7 days are over."""
    return visits[np.flatnonzero(visits.labels["returned"] != UNKNOWN)[-_MAX_EXAMPLES:]]


def judge_returning(visits: Examples, run: Run) -> dict[str, Quality]:
    """Judge a model of returns, and a simple rule, on the last quarter of the leavers."""
    known = leavers(visits)
    earlier, later = known[: len(known) * 3 // 4], known[len(known) * 3 // 4 :]
    if not (stage := fit_returning(earlier, run)):
        return {}
    scores = {"model": stage(later.features), "simple rule": rule_of_returns(later)}
    found = {name: scored_returns(later, each).quality() for name, each in scores.items()}
    return {name: quality for name, quality in found.items() if quality}


def rule_of_returns(visits: Examples) -> Array:
    """Rank an open cart first, and then by the clicks of all the visitor's visits."""
    column = visits.features.column
    has_cart = (column("carts_kept") > 0) | (column("cart_left") > 0)
    clicks = column("clicks").astype(np.float64) + column("earlier_clicks")
    ranks: Array = (has_cart + (clicks + 1) / (clicks + 2)) / 2
    return ranks


def scored_returns(visits: Examples, probability: Array) -> ScoredExamples:
    nothing = np.zeros(len(visits), bool)
    returned = visits.labels["returned"] == RETURNED
    return ScoredExamples(probability, nothing, nothing, returned, visits.weights)


def _further_order(data: Dataset, run: Run) -> Stage:
    examples = data.after_orders[-_MAX_EXAMPLES:]
    if not len(examples):  # All buys came after their visits, so there is only the shop's rate.
        return Stage((constant(Inputs(FURTHER_ORDER), data.visits.by_visit()),))
    rows = examples.by_visit()
    if examples.buyers < MIN_POSITIVES * rows.rows_per_buyer or not rows.has_both_labels:
        return Stage((constant(Inputs(FURTHER_ORDER), rows),))
    return _trees(SIDE_TREES, FURTHER_ORDER, rows, run)


def fit_returning(visits: Examples, run: Run) -> Stage | None:
    rows = Rows(visits.features, visits.labels["returned"] == RETURNED, visits.weights)
    if np.bincount(rows.labels, minlength=2).min() < MIN_POSITIVES:
        return None
    return with_regression(_trees(SIDE_TREES, RETURNING, rows, run), rows)


def _trees(learner: Boosting, names: tuple[str, ...], rows: Rows, run: Run) -> Stage:
    return Stage((learner.fit_all(Inputs(rows.varying(names)), rows, learner.max_trees, run),))
