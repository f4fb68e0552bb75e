"""The ways to train a model: ours, and every row of the paper's Table 2."""

import importlib.util
from dataclasses import dataclass
from typing import Any

import numpy as np

from willbuy.engine.features.checkout import CHECKOUT_STEPS, ORDERS
from willbuy.engine.features.columns import ITEM_FEATURES, VISIT_FEATURES, names
from willbuy.engine.features.pages import PAGES
from willbuy.engine.features.paper import PAPER
from willbuy.engine.features.visitor import VISITOR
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
    of_prefixes: bool = False
    # The paper trains its item model on all visits, decides by Algorithm 1, and does not refit.
    as_in_paper: bool = False


def _to_size(rarer: int, rows_per_buyer: float) -> dict[str, Any]:
    """Let capacity follow the data: small trees for hundreds of buyers, larger for 100,000s."""
    return _trees(rarer, depths=(3.5, 6.5), etas=(0.05, 0.12), leaf=12, l2=24)


def _of_prefixes(rarer: int, rows_per_buyer: float) -> dict[str, Any]:
    buyers = rarer / rows_per_buyer  # One visit's prefixes are much alike.
    return _trees(buyers, depths=(4, 6.5), etas=(0.06, 0.12), leaf=25, l2=50)


def _of_few(rarer: int, rows_per_buyer: float) -> dict[str, Any]:
    leaf = 3 * rows_per_buyer
    return _trees(rarer / rows_per_buyer, depths=(3, 5.5), etas=(0.06, 0.12), leaf=leaf, l2=24)


def _trees(
    buyers: float, depths: tuple[float, float], etas: tuple[float, float], leaf: float, l2: float
) -> dict[str, Any]:
    """Depths and learning rates are given for 1,000 and for 100,000 buyers."""
    return {
        "max_depth": int(np.interp(np.log10(buyers), [3, 5], depths)),
        "eta": np.interp(np.log10(buyers), [3, 5], etas),
        "min_child_weight": leaf,
        "lambda": l2,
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
    visit = names(PAPER.visit)
    return Recipe(learners, visit, names(PAPER.item), visit, indicators, pruned, as_in_paper=True)


_GBM = Boosting(_of_paper, max_trees=600, patience=40)
# All-time totals only ever grow, so tomorrow's lie beyond all that was trained on.
_TOTALS = ("clicked_sum", "ever_bought", "bought_sum", "bought_clicks_sum", "last_clicked")
_LEFT_OUT = {
    *_TOTALS,
    "clicked",
    "bought",
    "bought_clicks",
    *(f"from_{4 * at}h" for at in range(6)),
    *names(ORDERS.visit),
}
_VISIT = tuple(name for name in names(VISIT_FEATURES) if name not in _LEFT_OUT)
_ITEM = tuple(name for name in names(ITEM_FEATURES) if name not in _LEFT_OUT)
_CONTEXT = ("clicks", "distinct", "duration", "clicks_max", "carts", "sells_max", "sells_mean")

DEFAULT = Recipe(
    (Boosting(_to_size, max_trees=300, patience=25),), _VISIT, _ITEM, _CONTEXT, regression=True
)
LIVE = Recipe(
    (Boosting(_of_prefixes, max_trees=150, patience=15),),
    _VISIT,
    _ITEM,
    _CONTEXT,
    regression=True,
    of_prefixes=True,
)
"""Every version's model of open visits."""

SIDE_TREES = Boosting(_of_few, max_trees=80, patience=0)
RETURNING = (
    *names(VISITOR.visit + PAGES.visit + CHECKOUT_STEPS.visit),
    *("clicks", "distinct", "duration", "attention", "repeats", "categories", "gap_mean"),
    *("carts", "carted", "before_cart", "after_cart", "clicks_after_cart", "cart_rate_mean"),
    *("wins_mean", "wins_max", "sells_mean", "sells_max", "category_wins_mean", "quiet_min"),
    *("first_entry_wins", "usual_repeats_mean", "popularity_mean"),
)
FURTHER_ORDER = (*RETURNING, *names(ORDERS.visit))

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
