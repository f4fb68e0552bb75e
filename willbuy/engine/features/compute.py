"""Describe visits by their own clicks and by the counts of their moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from willbuy.engine.counts.tables import Counts, Lookup
from willbuy.engine.counts.visit_items import visit_items
from willbuy.engine.features.columns import (
    GROUPS,
    ITEM_FEATURES,
    ITEM_ROW,
    PLACES,
    VISIT_FEATURES,
    VISIT_ROW,
)
from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.visits import Visits, ranges


@dataclass(frozen=True, slots=True)
class Features:
    """A row for each visit, and a row for each of its distinct items."""

    visits: Array  # float32, with the columns of VISIT_FEATURES
    bounds: Array  # visit i has the item rows bounds[i]:bounds[i + 1], in order of appearance
    items: Array  # float32, with the columns of ITEM_FEATURES
    keys: Array  # each item's key, from which indicator vectors are built
    rows: Array  # each item's first row among the visits' events

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        def joined(name: str) -> Array:
            return np.concatenate([getattr(each, name) for each in batches])

        bounds = bounds_of(joined("sizes"))
        return cls(joined("visits"), bounds, joined("items"), joined("keys"), joined("rows"))

    def __len__(self) -> int:
        return len(self.visits)

    def __getitem__(self, which: Array | slice) -> Self:
        at = self.item_places(which)
        bounds = bounds_of(self.bounds[1:][which] - self.bounds[:-1][which])
        return type(self)(self.visits[which], bounds, self.items[at], self.keys[at], self.rows[at])

    @property
    def sizes(self) -> Array:
        """Give each visit's number of distinct items."""
        return self.bounds[1:] - self.bounds[:-1]

    def item_places(self, which: Array | slice) -> Array | slice:
        """Give the item rows of some visits; a slice for a plain slice, which spares a copy."""
        if isinstance(which, slice) and which.step is None:
            start, stop, _ = which.indices(len(self))
            return slice(self.bounds[start], self.bounds[max(start, stop)])
        return ranges(self.bounds[:-1][which], self.bounds[1:][which])

    def column(self, name: str) -> Array:
        """Give one feature of every visit, or of every item."""
        is_of_visits = name in (VISIT_ROW.names or ())
        return (self.visits if is_of_visits else self.items)[:, PLACES[name]]


def bounds_of(sizes: Array) -> Array:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def compute_features(
    counts: Counts, visits: Visits, asof: Array, counted: Counted | None = None
) -> Features:
    """Describe each visit with the counts of its moment `asof`, and count others on the way.

    A visit sees what is `counted` strictly before its moment; all of it is counted by the end.
    The moments ascend, unless there is nothing to count. A finished visit's buys are not read.
    """
    to_score = visit_items(visits, with_buys=False)
    return _features_of(counts.look_up(visits, to_score, asof, counted))


def compute_features_in_hindsight(counts: Counts, visits: Visits, is_counted: Array) -> Features:
    """Describe visits as the paper does: by a whole period's counts, less each visit's own share.

    Only the paper's features are free of that share.
    """
    to_score, whole = visit_items(visits, with_buys=False), visit_items(visits, with_buys=True)
    to_score.visits["counted"] = is_counted & ~whole.visits["skipped"]
    sizes = to_score.visits["stop"] - to_score.visits["start"]
    bought = whole.items["bought"][whole.items["stays"] > 0]
    to_score.items["bought"] = bought & to_score.visits["counted"].repeat(sizes)
    return _features_of(counts.look_up(visits, to_score, visits.spans["known"]))


def _features_of(found: Lookup) -> Features:
    to_score = found.items
    by_visit = np.zeros((len(to_score.visits), len(VISIT_FEATURES)), np.float32)
    by_item = np.zeros((len(to_score.items), len(ITEM_FEATURES)), np.float32)
    records = by_visit.reshape(-1).view(VISIT_ROW), by_item.reshape(-1).view(ITEM_ROW)
    for group in GROUPS:
        group.fill(found, *records)
    bounds = np.append(to_score.visits["start"], len(by_item))
    return Features(
        by_visit, bounds, by_item, to_score.items["item"].copy(), to_score.items["row"].copy()
    )
