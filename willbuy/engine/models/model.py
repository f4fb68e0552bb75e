"""A trained model: from features to probabilities, baskets and reasons."""

from collections.abc import Mapping
from typing import Self

import msgspec
import numpy as np

from willbuy.engine.features.columns import DEFINITION, FEATURES
from willbuy.engine.features.compute import Features
from willbuy.engine.kernel import Array
from willbuy.engine.models.cascade import Cascade, Scores
from willbuy.engine.models.predictors import Trees
from willbuy.schemas.errors import WillbuyError

__all__ = ["Model", "Scores"]

FORMAT = 1
MAX_REASONS = 3
_HEADER, _BODY = "model.json", "model.msgpack"


class _Header(msgspec.Struct):
    format: int
    feature_definition: int


class Model(msgspec.Struct, frozen=True):
    """A visit's result never depends on what else is in the batch."""

    finished: Cascade
    live: Cascade

    def score(self, features: Features) -> Scores:
        """Score finished visits. A basket is empty unless its visit will buy."""
        return self.finished.score(features)

    def score_open(self, features: Features) -> Scores:
        """Score open visits. A basket holds the likely items, whatever the probability."""
        return self.live.score(features, always_items=True)

    def explainer(self, *, live: bool) -> Trees:
        """Give the trees that explain a score. The live ones stand in for a network."""
        predictors = (() if live else self.finished.visit.predictors) + self.live.visit.predictors
        return next(each for each in predictors if isinstance(each, Trees))

    def reasons(self, features: Features) -> list[list[str]]:
        """Say what moved each open visit's score most."""
        trees = self.explainer(live=True)
        rows = zip(trees.inputs.dense(features), trees.contributions(features), strict=True)
        return [_strongest(trees.inputs.names, values, moved) for values, moved in rows]

    def to_files(self) -> dict[str, bytes]:
        header = msgspec.json.encode(_Header(FORMAT, DEFINITION))
        return {_HEADER: header, _BODY: msgspec.msgpack.encode(self)}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        try:
            if msgspec.json.decode(files[_HEADER], type=_Header) != _Header(FORMAT, DEFINITION):
                raise WillbuyError(
                    "The model was trained by a release of willbuy with another format or other "
                    "features. Run `willbuy retrain`."
                )
            return msgspec.msgpack.decode(files[_BODY], type=cls)
        except (KeyError, msgspec.DecodeError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else error
            raise WillbuyError(
                f"The model is unusable: {problem}. Run `willbuy retrain`."
            ) from None


def _strongest(names: tuple[str, ...], values: Array, moved: Array) -> list[str]:
    places = np.argsort(-np.abs(moved), kind="stable")[:MAX_REASONS]
    return [
        f"{FEATURES[names[at]].phrase(values[at])} ({'raises' if moved[at] > 0 else 'lowers'} it)"
        for at in places
        if moved[at]
    ]
