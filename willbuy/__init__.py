"""Predict which of a shop's visitors will buy, and what."""

from typing import TYPE_CHECKING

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
