"""Say in a shop's words what moved a score."""

import numpy as np

from willbuy.engine.features.columns import FEATURES, PLACES
from willbuy.engine.features.compute import Features
from willbuy.engine.models.predictors import Trees

MAX_REASONS = 3


def reasons_of(trees: Trees, features: Features) -> list[list[str]]:
    """Give each visit's strongest reasons. The effects of features that are alike add up."""
    told_as = [FEATURES[name].like or name for name in trees.inputs.names]
    topics, places = np.unique(told_as, return_inverse=True)
    effects = trees.contributions(features) @ np.eye(len(topics))[places]
    reasons = []
    for values, effect in zip(features.visits, effects, strict=True):
        phrases: dict[str, str] = {}  # Two topics may have the same words for "none".
        for at in np.argsort(-np.abs(effect), kind="stable"):
            if len(phrases) == MAX_REASONS or not effect[at]:
                break
            phrase = FEATURES[topics[at]].phrase(values[PLACES[topics[at]]])
            phrases.setdefault(phrase, "raises" if effect[at] > 0 else "lowers")
        reasons.append([f"{phrase} ({way} it)" for phrase, way in phrases.items()])
    return reasons
