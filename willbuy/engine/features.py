"""Describe visits by their own clicks and by the counts of their moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from willbuy.engine.columns import ITEM_FEATURES, ITEM_ROW, VISIT_FEATURES, VISIT_ROW, names
from willbuy.engine.counts import Counts
from willbuy.engine.interests import Interests, interests
from willbuy.engine.kernel import Array
from willbuy.engine.own_features import fill_pace, fill_positions, fill_quiet
from willbuy.engine.paper_features import fill_paper_features, flag_times
from willbuy.engine.rate_features import fill_habits, fill_recent_rates
from willbuy.engine.tallies import Known
from willbuy.engine.visits import NO_VISITS, Visits, ranges

_NO_TIMES = np.empty(0, np.int64)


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
        if name in names(VISIT_FEATURES):
            return self.visits[:, names(VISIT_FEATURES).index(name)]
        return self.items[:, names(ITEM_FEATURES).index(name)]


def bounds_of(sizes: Array) -> Array:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def describe(
    counts: Counts,
    visits: Visits,
    asof: Array,
    counted: Visits = NO_VISITS,
    counted_at: Array = _NO_TIMES,
) -> Features:
    """Describe each visit with the counts of its moment `asof`, and count other visits on the way.

    A visit sees those of `counted` whose `counted_at` is strictly earlier; all are counted by the
    end. Both times ascend, unless there is nothing to count. No buy of `visits` is read.
    """
    asked = interests(visits, with_buys=False)
    turns = np.searchsorted(counted_at, asof)
    return _features_of(
        visits, asked, counts.read(asked, turns, interests(counted, with_buys=True))
    )


def describe_in_hindsight(counts: Counts, visits: Visits, is_counted: Array) -> Features:
    """Describe visits as the paper does: by a whole period's counts, less each visit's own share.

    Only the paper's features are free of that share.
    """
    asked, whole = interests(visits, with_buys=False), interests(visits, with_buys=True)
    asked.visits["counted"] = is_counted & ~whole.visits["bot"]
    sizes = asked.visits["stop"] - asked.visits["start"]
    bought = whole.items["bought"][whole.items["stays"] > 0]
    asked.items["bought"] = bought & asked.visits["counted"].repeat(sizes)
    turns, nothing = np.zeros(len(visits), np.int64), interests(NO_VISITS, with_buys=True)
    return _features_of(visits, asked, counts.read(asked, turns, nothing))


def _features_of(visits: Visits, asked: Interests, known: Known) -> Features:
    """Work out the features from what the counts held."""
    by_visit = np.zeros((len(asked.visits), len(VISIT_FEATURES)), np.float32)
    by_item = np.zeros((len(asked.items), len(ITEM_FEATURES)), np.float32)
    rows = by_visit.reshape(-1).view(VISIT_ROW), by_item.reshape(-1).view(ITEM_ROW)
    flag_times(visits.spans["first"], by_visit)
    fill_paper_features(asked, known, *rows)
    fill_pace(visits.spans["start"].copy(), visits.events.rows, asked.visits, rows[0])
    fill_positions(asked, *rows)
    fill_quiet(visits.spans["first"].copy(), asked, known, *rows)
    fill_recent_rates(asked, known, *rows)
    fill_habits(asked, known, *rows)
    bounds = np.append(asked.visits["start"], len(by_item))
    return Features(
        by_visit, bounds, by_item, asked.items["item"].copy(), asked.items["row"].copy()
    )
