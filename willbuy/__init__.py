"""Predict which of a shop's visitors will buy, and what."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from willbuy.offline.evaluation.frames import LoadedModel


def load(version: str | None = None, **settings: object) -> "LoadedModel":
    """Load a model version, by default the current one, to `predict` on data frames.

    Keywords are settings, such as `home`; as flags do, they beat WILLBUY_* and willbuy.toml.
    """
    from willbuy.offline.evaluation.frames import (
        LoadedModel,  # Every command would pay for it otherwise.
    )

    return LoadedModel.load(version, settings)


def train(
    events: Any,
    *,
    until: str | None = None,
    recipe: str = "default",
    seed: int = 0,
    **settings: object,
) -> "LoadedModel":
    """Do what `willbuy retrain` does, on a data frame or on a path, and give the new version.

    It serves if it passes the gate. If not, it is given with a warning.
    """
    from willbuy.offline.evaluation.frames import LoadedModel

    return LoadedModel.train(events, until, recipe, seed, settings)
