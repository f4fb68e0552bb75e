"""Visits' features with their labels, and the ways to divide them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from willbuy.engine.features.compute import Features
from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import select
from willbuy.schemas.times import MAX_TIME, MIN_TIME

LABEL = np.dtype(
    [
        ("session", "<i8"),
        ("last", "<i8"),  # of the whole visit, also for a prefix of it
        ("weight", "<f4"),  # how many it stands for, where only a sample was kept
        ("basket", "<i4"),  # distinct items bought, clicked or not; of a prefix, those to come
        ("length", "<i4"),  # clicks and carts
        ("is_at_click", "?"),  # A prefix ends on a click or cart, not on a buy or checkout step.
        ("returned", "i1"),  # of a whole visit: one of the next three
    ],
    align=True,
)

UNKNOWN, STAYED_AWAY, RETURNED = range(3)
"""Whether the visitor bought within 7 days. It is unknown until then, and if the visit bought."""


@dataclass(frozen=True, slots=True)
class Rows:
    """What one predictor learns: a label and a weight for each visit, or for each item."""

    features: Features
    labels: Array
    weights: Array
    rows_per_buyer: float = 1.0  # over 1 where each of a buyer's prefixes is a row

    @property
    def has_both_labels(self) -> bool:
        return bool(self.labels.any() and not self.labels.all())

    def varying(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Leave out the features that are the same in all rows, as for events that a shop lacks."""
        columns = map(self.features.column, names)
        found = tuple(
            name for name, each in zip(names, columns, strict=True) if (each != each[:1]).any()
        )
        return found or names


@dataclass(frozen=True, slots=True)
class Examples:
    """Visits, or prefixes of visits, in the order of the visits' ends."""

    features: Features
    labels: Array  # of LABEL
    item_bought: Array  # for each item row of the features

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Array | slice) -> Self:
        item_bought = self.item_bought[self.features.item_places(which)]
        return type(self)(self.features[which], select(self.labels, which), item_bought)

    @property
    def bought(self) -> Array:
        return self.labels["basket"] > 0

    @property
    def weights(self) -> Array:
        return self.labels["weight"].astype(np.float64)

    @property
    def buyers(self) -> int:
        """Count the buyers that are here, whatever they stand for."""
        return int(np.count_nonzero(self.bought))

    @property
    def buy_rate(self) -> float:
        return float(np.average(self.bought, weights=self.weights))

    @property
    def at_clicks(self) -> Self:
        """Keep the prefixes that end on a product view or a cart: live scores are judged there."""
        is_kept = self.labels["is_at_click"]
        return self if is_kept.all() else self[is_kept]

    def between(self, since: int = MIN_TIME, until: int = MAX_TIME) -> Self:
        """Select by last click, without a copy of the features."""
        return self[slice(*np.searchsorted(self.labels["last"], [since, until]))]

    def without(self, periods: Iterable[tuple[int, int]]) -> Self:
        kept = np.ones(len(self), bool)
        for period in periods:
            kept[slice(*np.searchsorted(self.labels["last"], period))] = False
        return self if kept.all() else self[kept]

    def most_clicked(self, count: int) -> bytes:
        """Give the sorted keys of the items that most visits clicked."""
        if not count:
            return b""
        keys, places = np.unique(self.features.keys, return_inverse=True)
        visits = np.bincount(places, self.by_item().weights)
        return np.sort(keys[np.argsort(-visits, kind="stable")[:count]]).tobytes()

    def by_visit(self) -> Rows:
        visits = np.unique((self.labels["session"] + self.labels["last"])[self.bought])
        return Rows(self.features, self.bought, self.weights, self.buyers / max(len(visits), 1))

    def by_item(self) -> Rows:
        return Rows(self.features, self.item_bought, self.weights.repeat(self.features.sizes))


@dataclass(frozen=True, slots=True)
class Dataset:
    """The examples of all models. A prefix goes wherever its visit goes."""

    visits: Examples
    prefixes: Examples  # from before the visit's first order
    after_orders: Examples  # the prefixes from then on, labelled by a further order

    def between(self, since: int = MIN_TIME, until: int = MAX_TIME) -> Self:
        return type(self)(*(part.between(since, until) for part in self._parts))

    def without(self, periods: list[tuple[int, int]]) -> Self:
        """Leave out periods of last clicks, such as those whose labels cannot be trusted."""
        return type(self)(*(part.without(periods) for part in self._parts))

    @property
    def _parts(self) -> tuple[Examples, ...]:
        return self.visits, self.prefixes, self.after_orders

    def time_of(self, share: float) -> int:
        """Give the last click by which a share of the buyers had been seen."""
        lasts = self.visits.labels["last"][self.visits.bought]
        return int(lasts[int(share * len(lasts))])

    def split(self, time: int) -> tuple[Self, Self]:
        return self.between(until=time), self.between(since=time)
