"""Walk through time: score each visit with the counts before its end, and then count it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from willbuy.engine.counts.swap_check import LatestVisits
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import Features, compute_features
from willbuy.engine.kernel import Array
from willbuy.engine.models.model import Model, Scores
from willbuy.engine.sessions.duplicates import Past, merge
from willbuy.engine.sessions.open_sessions import Finished, Sessions
from willbuy.engine.sessions.prefixes import moments_of, prefixes_at
from willbuy.engine.sessions.visits import Visits


@dataclass(frozen=True, slots=True)
class Scored:
    visits: Visits
    scores: Scores
    in_history: Array


class Scorer:
    """Scores visits in the order of their ends, and counts all that ended before `time`."""

    def __init__(self, past: Past, counts: Counts, time: int) -> None:
        self.past, self.counts, self.time = past, counts, time
        self.latest = LatestVisits(time)

    def advance(
        self,
        finished: Finished,
        sessions: Sessions,
        model: Model | None,
        wanted: Callable[[Array], Array],
    ) -> Iterator[Scored]:
        """Move on to `finished.time`, and score the visits whose spans are `wanted`."""
        for visits, features, in_history in self.describe(
            finished, sessions, wanted if model else None
        ):
            assert model
            yield Scored(visits, model.score(features), in_history)

    def describe(
        self, finished: Finished, sessions: Sessions, wanted: Callable[[Array], Array] | None
    ) -> Iterator[tuple[Visits, Features, Array]]:
        """Move on, and give the `wanted` visits, their features, and which the history holds."""
        if finished.time <= self.time:
            return
        for merged in merge(self.past, self.time, finished, sessions):
            if not wanted or not (chosen := wanted(merged.visits.spans)).any():
                self.counts.add(merged.counted)
                continue
            visits = merged.visits[chosen]
            ends = visits.spans["known"] + sessions.timeout
            features = compute_features(self.counts, visits, ends, merged.counted)
            yield visits, features, merged.in_history[chosen]
        self.time = finished.time
        self.latest.add(finished, sessions.timeout)

    def advance_live(
        self, finished: Finished, sessions: Sessions, since: int
    ) -> Iterator[tuple[Visits, Features]]:
        """Move on to `finished.time`, and describe every open visit at each of its scores.

        These are the scores from `since` on of a worker that ends all due visits before each event.
        """
        if finished.time <= self.time:
            return
        visits = Visits.concat([finished.visits, sessions.visits(sessions.with_open_visit())])
        moments = moments_of(visits)
        moments = moments[moments["known"] >= max(since, self.time)]
        moments = moments[np.argsort(moments["known"], kind="stable")]
        for merged in merge(self.past, self.time, finished, sessions):
            due, moments = np.split(moments, [np.searchsorted(moments["known"], merged.until)])
            prefixes = prefixes_at(visits, due)
            yield prefixes, compute_features(self.counts, prefixes, due["known"], merged.counted)
        self.time = finished.time
