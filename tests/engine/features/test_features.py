from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.features.slow_features import Visit, paper_item, paper_visit, slow_features
from tests.engine.random_visits import at_ends, plain, random_visits, visits_from
from tests.shops import START
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features import columns
from willbuy.engine.features.compute import (
    Features,
    compute_features,
    compute_features_in_hindsight,
)
from willbuy.engine.features.pace import PACE
from willbuy.engine.features.paper import PAPER
from willbuy.engine.features.rates import RATES
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.times import HOUR

seeds = st.integers(0, 2**32)


def as_of_their_ends(visits):
    ends = visits.spans["last"] + HOUR
    return compute_features(Counts(), visits, ends, at_ends(visits))


def named(row, features):
    values = {each.name: float(row[columns.PLACES[each.name]]) for each in features}
    return pytest.approx(values, rel=1e-5, abs=1e-6)


def assert_slow(features, at, visit, earlier):
    by_visit, by_item = slow_features(visit, earlier)
    assert by_visit == named(features.visits[at], PAPER.visit + PACE.visit + RATES.visit)
    rows = features[at : at + 1].items
    assert by_item == [named(row, columns.ITEM_FEATURES) for row in rows]


def assert_equal(one, two):
    for name in ("visits", "bounds", "items", "keys"):
        np.testing.assert_array_equal(getattr(one, name), getattr(two, name))


def test_the_paper_has_37_session_and_20_item_features_and_no_name_is_used_twice():
    assert (len(PAPER.visit), len(PAPER.item)) == (37, 20)
    assert len(columns.FEATURES) == len(columns.VISIT_FEATURES + columns.ITEM_FEATURES)


def test_the_manual_lists_every_feature_with_its_meaning():
    assert (
        Path(__file__).parents[3] / "docs" / "features.md"
    ).read_text() == columns.manual() + "\n"


def test_every_feature_of_a_visit_is_told_in_words_or_under_one_that_is():
    for feature in columns.VISIT_FEATURES:
        told = columns.FEATURES[feature.like or feature.name]
        assert told.reason and not told.like, f"{feature.name} needs a reason, or a `like` with one"


@settings(max_examples=12)
@given(seeds)
def test_every_feature_equals_its_slow_twin(seed):
    visits = random_visits(seed, 24)
    features, slow = as_of_their_ends(visits), plain(visits)
    for at, visit in enumerate(slow):
        assert_slow(features, at, visit, [each for each in slow if each.last < visit.last])


@settings(max_examples=5)
@given(seeds)
def test_a_prefix_is_described_by_its_own_clicks_and_the_visits_ended_by_then(seed):
    visits = random_visits(seed, 24)
    spans, slow = visits.spans.copy(), plain(visits)
    spans["split"] = (spans["start"] + spans["split"] + 1) // 2
    spans["known"] = spans["last"] = visits.events.rows["ts"][spans["split"] - 1]
    prefixes = Visits(spans, visits.events).in_end_order()
    features = compute_features(Counts(), prefixes, prefixes.spans["last"], at_ends(visits))
    for at, prefix in enumerate(plain(prefixes)):
        earlier = [each for each in slow if each.last + HOUR < prefix.last]
        assert_slow(features, at, Visit(prefix.rows), earlier)


@settings(max_examples=25)
@given(seeds, st.integers(0, 39))
def test_neither_its_own_buys_nor_anything_later_changes_a_visits_features(seed, at):
    visits = random_visits(seed, 40)
    spans = visits.spans[: at + 1].copy()
    spans["stop"][at] = spans["split"][at]
    without = as_of_their_ends(Visits(spans, visits.events))
    assert_equal(without, as_of_their_ends(visits)[: at + 1])


@settings(max_examples=25)
@given(seeds, st.integers(1, 12))
def test_the_batch_size_changes_nothing(seed, hours):
    visits, counts = random_visits(seed, 40), Counts()
    ends, batches = visits.spans["last"] + HOUR, []
    for number in np.unique(ends // (hours * HOUR)):
        own = ends // (hours * HOUR) == number
        batches.append(compute_features(counts, visits[own], ends[own], at_ends(visits[own])))
    assert_equal(Features.concat(batches), as_of_their_ends(visits))


@settings(max_examples=5)
@given(seeds)
def test_in_hindsight_a_visit_sees_all_counted_visits_but_itself(seed):
    visits, counts, is_counted = random_visits(seed, 24), Counts(), np.arange(24) % 4 > 0
    counts.add(at_ends(visits[is_counted]))
    features, slow = compute_features_in_hindsight(counts, visits, is_counted), plain(visits)
    for at, visit in enumerate(slow):
        others = [slow[other] for other in np.flatnonzero(is_counted) if other != at]
        assert paper_visit(visit, others) == named(features.visits[at], PAPER.visit)
        for item, row in zip(visit.items, features[at : at + 1].items, strict=True):
            assert paper_item(visit, item, others) == named(row, PAPER.item)


@pytest.mark.parametrize(
    ("clicks", "items", "described", "is_counted"),
    [
        (1000, 200, 1000, True),
        (1001, 3, 1000, False),
        (300, 201, 200, False),
        (100_000, 9, 1000, False),
    ],
)
def test_a_bot_is_described_up_to_the_limit_and_not_counted(clicks, items, described, is_counted):
    rows = [(1, at % items, "", START + at, CLICK) for at in range(clicks)]
    visits, counts = visits_from([*rows, (1, 0, "", START + clicks, BUY)]), Counts()
    features = compute_features(counts, visits, visits.spans["last"], Counted.at_ends(visits, 0))
    assert features.column("clicks").tolist() == [described]
    assert counts.sizes == ((202, 19_900) if is_counted else (0, 0))
