import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from willbuy.engine.sessions.labels import bought, owners
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.ingest.files.reader import read_frame, read_log
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR

MOMENTS = st.tuples(st.integers(1, 3), st.integers(0, 20).map(lambda step: step * 6 * HOUR))


@given(st.lists(MOMENTS, unique=True), st.lists(MOMENTS))
def test_a_buy_labels_the_last_visit_begun_for_a_day_after_its_last_click(starts, buys):
    visits = [(session, first, first + first % (12 * HOUR)) for session, first in starts]

    def owner(session, ts):
        begun = [each for each in visits if each[0] == session and each[1] <= ts]
        return visits.index(max(begun)) if begun and ts <= max(begun)[2] + DAY else -1

    spans = np.array(visits, [("session", "i8"), ("first", "i8"), ("last", "i8")])
    found = owners(spans, np.array(buys, [("session", "i8"), ("ts", "i8")]))
    assert found.tolist() == [owner(*buy) for buy in buys]


def labels(log):
    steps = list(finish_all(log.chunks(), Sessions(HOUR)))
    pairs = bought([step.visits for step in steps], [step.loose_buys for step in steps])
    return sum(len(step.visits) for step in steps), pairs


def test_buys_within_and_after_a_visit_give_each_item_once():
    rows = [("a", 0, "x", "click"), ("b", 1, "x", "click"), ("b", 9, "z", "buy")]
    rows += [("b", 5, "x", "buy"), ("b", 2 * HOUR, "x", "buy"), ("b", DAY, "y", "buy")]
    frame = pl.DataFrame(rows, ["session", "ts", "item", "type"], orient="row")
    _, pairs = labels(read_frame(frame.with_columns(pl.col("ts") + 10**12), Settings()))
    assert pairs["visit"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["electronics", "electronics/events.csv"])
def test_the_published_log_without_carts_has_the_visits_and_buyers_of_its_pair(real_data, name):
    visits, pairs = labels(read_log([real_data / name], Settings(carts=False)))
    assert (visits, len(set(pairs["visit"]))) == (42_833, 1_624)
