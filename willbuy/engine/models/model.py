"""A trained model: from features to probabilities, baskets and reasons."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from willbuy.engine.features.columns import DEFINITION
from willbuy.engine.features.compute import Features
from willbuy.engine.kernel import Array
from willbuy.engine.models.cascade import Cascade, Scores, Stage
from willbuy.engine.models.predictors import Trees
from willbuy.engine.models.reasons import reasons_of
from willbuy.schemas.errors import WillbuyError

__all__ = ["Model", "Scores"]

FORMAT = 1
_HEADER, _BODY = "model.json", "model.msgpack"


class _Header(msgspec.Struct):
    format: int
    feature_definition: int


class Percentiles(msgspec.Struct, frozen=True):
    """Some of a model's live scores, ascending, and the percentage of all that lie below each."""

    probabilities: list[float]
    percents: list[float]

    def __call__(self, probability: Array) -> Array:
        percents: Array = np.interp(probability, self.probabilities, self.percents, 0, 100)
        return percents


class Model(msgspec.Struct, frozen=True):
    """A visit's result never depends on what else is in the batch."""

    finished: Cascade
    live: Cascade
    # A model of format 1 has none of the rest.
    further_order: Stage | None = None  # for open visits that have placed one
    percentiles: Percentiles | None = None
    returning: Stage | None = None  # None too where few visitors were seen to come back and buy

    def score(self, features: Features) -> Scores:
        """Score finished visits. A basket is empty unless its visit will buy."""
        return replace(
            self.finished.score(features),
            has_values=self.percentiles is not None,
            return_probability=self.returning(features) if self.returning else None,
        )

    def score_open(self, features: Features) -> Scores:
        """Score open visits. A basket holds the likely items, whatever the probability."""
        scores = self.live.score(features, always_items=True)
        if self.further_order and (has_ordered := features.column("orders") > 0).any():
            scores.probability[has_ordered] = self.further_order(features[has_ordered])
        if not self.percentiles:
            return scores
        return replace(scores, has_values=True, percentile=self.percentiles(scores.probability))

    @property
    def explainer(self) -> Trees:
        """Give the trees that explain a live score."""
        return next(each for each in self.live.visit.predictors if isinstance(each, Trees))

    def reasons(self, features: Features) -> list[list[str]]:
        """Say what moved each open visit's score most."""
        reasons = reasons_of(self.explainer, features)
        if self.further_order and isinstance(trees := self.further_order.predictors[0], Trees):
            places = np.flatnonzero(features.column("orders"))
            for at, own in zip(places, reasons_of(trees, features[places]), strict=True):
                reasons[at] = ["has ordered, so this is the chance of a further order", *own[:-1]]
        return reasons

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
