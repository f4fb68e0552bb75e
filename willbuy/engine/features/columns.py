"""The groups of features, in the order in which they are computed, and the columns that follow."""

import numpy as np

from willbuy.engine.features.checkout import CHECKOUT_STEPS, ORDERS
from willbuy.engine.features.group import Feature
from willbuy.engine.features.pace import PACE
from willbuy.engine.features.pages import PAGES
from willbuy.engine.features.paper import PAPER
from willbuy.engine.features.rates import RATES
from willbuy.engine.features.visitor import VISITOR

DEFINITION = 1
"""Raise it when a feature's value changes: models trained on the old values are then refused.

A new feature does not need it, since models name the features that they read.
"""

GROUPS = (PAPER, PACE, RATES, VISITOR, PAGES, CHECKOUT_STEPS, ORDERS)

VISIT_FEATURES = tuple(feature for group in GROUPS for feature in group.visit)
ITEM_FEATURES = tuple(feature for group in GROUPS for feature in group.item)
FEATURES = {feature.name: feature for feature in VISIT_FEATURES + ITEM_FEATURES}
PLACES = {each.name: at for side in (VISIT_FEATURES, ITEM_FEATURES) for at, each in enumerate(side)}
"""Each feature's column, in the matrix of visits or of items."""

VISIT_ROW = np.dtype([(feature.name, "<f4") for feature in VISIT_FEATURES])
ITEM_ROW = np.dtype([(feature.name, "<f4") for feature in ITEM_FEATURES])


def names(features: tuple[Feature, ...]) -> tuple[str, ...]:
    return tuple(feature.name for feature in features)


def manual() -> str:
    """Give the tables of docs/features.md."""
    command = "python -m willbuy.engine.features.columns > docs/features.md"
    lines = ["# Features", "", f"Do not edit: `{command}` writes this page."]
    for group in GROUPS:
        lines += ["", f"## {group.title}", "", "| Name | Of | Meaning |", "|---|---|---|"]
        for side, features in (("visit", group.visit), ("item", group.item)):
            lines += (f"| `{each.name}` | {side} | {each.meaning} |" for each in features)
    return "\n".join(lines)


if __name__ == "__main__":
    print(manual())
