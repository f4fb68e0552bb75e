"""Late buys in the counts."""

from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.random_visits import at_ends, random_visits, visits_from
from tests.shops import START, Event, events_of
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.visits import NO_VISITS
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.times import DAY, HOUR


def features_by(counts, visits):
    features = compute_features(counts, visits, visits.spans["known"])
    return np.concatenate([features.visits.ravel(), features.items.ravel()])


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(1, 9))
def test_buys_that_come_late_give_the_counts_of_buys_in_time_through_restores(seed, lots):
    visits, in_time, late, journal = random_visits(seed, 60), Counts(), Counts(), []
    in_time.add(at_ends(visits))
    buys, bare = visits.buys().rows, visits[np.arange(len(visits))]
    sizes, bare.spans["stop"] = visits.spans["stop"] - visits.spans["split"], bare.spans["split"]
    delays = np.random.default_rng(seed).integers(0, DAY - HOUR, len(buys))
    buys["known"] = (visits.spans["known"] + HOUR).repeat(sizes) + delays
    buys, ends = np.concatenate([buys, buys[::3]]), bare.spans["known"] + HOUR
    edges = np.linspace(ends.min(), ends.max() + DAY, lots + 1).astype(int)
    for since, until in pairwise(edges):
        own = bare[(since <= ends) & (ends < until)]
        due = buys[(since <= buys["known"]) & (buys["known"] < until)]
        late.add(Counted.at_ends(own, HOUR, due))
        change = late.changes(whole=bool(since % 2))
        journal = [*([] if change.whole else journal), *change.entries]
        (late := Counts()).restore(journal)
    np.testing.assert_allclose(features_by(late, visits), features_by(in_time, visits), rtol=1e-5)


def test_a_late_buy_is_seen_only_after_it_became_known_and_only_if_it_has_a_visit():
    def sales_at(moment, *buys):
        counts, rows = Counts(), events_of(buys).rows
        rows["known"] = START + 5 * HOUR
        counts.add(at_ends(visits))
        counted = Counted.at_ends(NO_VISITS, HOUR, rows)
        return compute_features(counts, visits, np.array([moment]), counted).column("bought")[0]

    visits, own = visits_from([("1", "a", "", START, CLICK)]), Event("1", START + 1, "a", BUY)
    assert sales_at(START + 5 * HOUR, own) == 0
    assert sales_at(START + 5 * HOUR + 1, own) == 1
    assert sales_at(START + DAY, own._replace(session="2"), own._replace(ts=START - 1)) == 0
