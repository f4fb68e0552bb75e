import numpy as np
import pytest

from tests.shops import START, Event, events_of
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.offline.training import sampling
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.run import Run
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import HOUR, MAX_TIME, MIN_TIME, MINUTE
from willbuy.storage.history import History


@pytest.fixture
def dataset_of(tmp_path):
    def build(*rows):
        events = events_of(
            Event(session, START + int(at * MINUTE), *rest) for session, at, *rest in rows
        )
        with History(Settings(home=str(tmp_path))) as history:
            history.add(finish_all([events], Sessions(HOUR)), "test")
            return build_dataset(history.past(), MIN_TIME, MAX_TIME, Run())

    return build


def test_a_late_buy_labels_its_visit_for_a_day_and_counts_from_then_on(dataset_of):
    visits = dataset_of(
        ("late", 0, "a", CLICK),
        ("too late", 1, "a", CLICK),
        ("late", 120, "a", BUY),
        ("late", 120, "unclicked", BUY),
        ("next", 300, "a", CLICK),
        ("too late", 25 * 60, "a", BUY),
    ).visits
    assert visits.labels["basket"].tolist() == [2, 0, 0]
    assert visits.item_bought.tolist() == [True, False, False]
    assert visits.features.column("bought").tolist() == [0, 0, 1]


def test_prefixes_are_parted_at_the_first_order_and_see_the_counts_of_their_moment(dataset_of):
    dataset = dataset_of(
        ("first", 0, "a", CLICK),
        ("second", 50, "a", CLICK),
        ("second", 70, "b", CLICK),
        ("second", 71, "b", BUY),
        ("second", 72, "c", CLICK),
        ("second", 75, "c", BUY),
        ("second", 75.5, "d", BUY),
    )
    prefixes, later = dataset.prefixes, dataset.after_orders
    assert later.labels["basket"].tolist() == [2, 2, 0, 0]  # The last two are one order.
    assert later.features.column("orders").tolist() == [1, 1, 2, 2]
    assert prefixes.labels["length"].tolist() == [1, 1, 2]
    assert prefixes.bought.tolist() == [False, True, True]
    assert prefixes.features.column("clicked_sum").tolist() == [0, 0, 1]


def test_a_sample_is_bounded_and_stands_for_the_whole(steady_past, dataset, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_VISITS", (3000, 500))
    some, whole = build_dataset(steady_past, MIN_TIME, MAX_TIME, Run()).visits, dataset.visits
    assert len(some) == pytest.approx(3500, rel=0.1)
    assert some.weights.sum() == pytest.approx(len(whole), rel=0.1)
    assert some.buy_rate == pytest.approx(whole.buy_rate, rel=0.1)
    same = whole[np.isin(whole.labels["session"], some.labels["session"])]
    np.testing.assert_array_equal(some.features.visits, same.features.visits)
