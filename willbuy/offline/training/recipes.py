"""The ways to train a model: ours, and every row of the paper's Table 2."""

import importlib.util
from dataclasses import dataclass
from typing import Any

import numpy as np

from willbuy.engine.features.columns import (
    ITEM_FEATURES,
    PAPER_ITEM,
    PAPER_VISIT,
    VISIT_FEATURES,
    names,
)
from willbuy.offline.training.boosting import Boosting
from willbuy.offline.training.network import NetworkLearner
from willbuy.schemas.errors import WillbuyError


@dataclass(frozen=True, slots=True)
class Recipe:
    """How to train the two stages."""

    learners: tuple[Boosting | NetworkLearner, ...]  # their probabilities are averaged
    visit: tuple[str, ...]  # the visit model's features
    item: tuple[str, ...]  # the item model's, with `context`
    context: tuple[str, ...]
    indicators: int = 0  # how many of the most clicked items get one
    pruned: bool = False
    regression: bool = False  # joins the visit model's trees, if that helps on validation visits
    # The paper trains its item model on all visits, decides by Algorithm 1, and does not refit.
    as_in_paper: bool = False


def _to_size(rarer: int, rows_per_buyer: float) -> dict[str, Any]:
    """Let capacity follow the data: small trees for hundreds of buyers, larger for 100,000s."""
    leaf = max(12, 3 * rows_per_buyer**2)  # One long visit's prefixes must not fill a leaf.
    return {
        "max_depth": int(np.interp(np.log10(rarer), [3, 5], [3.5, 6.5])),
        "eta": np.interp(np.log10(rarer), [3, 5], [0.05, 0.12]),
        "min_child_weight": leaf,
        "lambda": 2 * leaf,
        "subsample": 0.8,
        "colsample_bytree": 0.4,
        "max_bin": 64,
        "eval_metric": "logloss",
    }


def _of_paper(rarer: int, rows_per_buyer: float) -> dict[str, Any]:
    return {
        "max_depth": 10,
        "eta": 0.05,
        "min_child_weight": 50,
        "subsample": 0.8,
        "eval_metric": "auc",
    }


def _paper(
    *learners: Boosting | NetworkLearner, indicators: int = 5000, pruned: bool = False
) -> Recipe:
    visit = names(PAPER_VISIT)
    return Recipe(learners, visit, names(PAPER_ITEM), visit, indicators, pruned, as_in_paper=True)


_GBM = Boosting(_of_paper, max_trees=600, patience=40)
# All-time totals only ever grow, so tomorrow's lie beyond all that was trained on.
_TOTALS = ("clicked_sum", "ever_bought", "bought_sum", "bought_clicks_sum", "last_clicked")
_LEFT_OUT = {
    *_TOTALS,
    "clicked",
    "bought",
    "bought_clicks",
    *(f"from_{4 * at}h" for at in range(6)),
}
_VISIT = tuple(name for name in names(VISIT_FEATURES) if name not in _LEFT_OUT)
_ITEM = tuple(name for name in names(ITEM_FEATURES) if name not in _LEFT_OUT)
_CONTEXT = ("clicks", "distinct", "duration", "clicks_max", "carts", "sells_max", "sells_mean")

DEFAULT = Recipe(
    (Boosting(_to_size, max_trees=300, patience=25),), _VISIT, _ITEM, _CONTEXT, regression=True
)
LIVE = Recipe((Boosting(_to_size, max_trees=150, patience=15),), _VISIT, _ITEM, _CONTEXT)
"""Every version's model of open visits."""

RECIPES = {
    "default": DEFAULT,
    "paper-nn-plain": _paper(NetworkLearner(), indicators=0),
    "paper-nn": _paper(NetworkLearner()),
    "paper-gbm": _paper(_GBM),
    "paper-nn-pruned": _paper(NetworkLearner(), pruned=True),
    "paper": _paper(NetworkLearner(), _GBM, pruned=True),
}


def recipe_named(name: str) -> Recipe:
    """Give a recipe, once it is certain that it can run."""
    if name not in RECIPES:
        raise WillbuyError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    has_network = any(isinstance(each, NetworkLearner) for each in RECIPES[name].learners)
    if has_network and not importlib.util.find_spec("torch"):
        raise WillbuyError(
            f"The recipe {name} trains a network, which needs torch. Install willbuy with its "
            "extra `nn` (in a checkout: pip install '.[nn]'), or use default or paper-gbm."
        )
    return RECIPES[name]
