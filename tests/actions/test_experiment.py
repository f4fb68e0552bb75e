import re

import polars as pl
import pytest

from tests.actions.recent import T, activity, event
from willbuy.actions.experiment import Orders, buys_and_links, measure_lift, outcomes
from willbuy.actions.lift import last_lift, record_lift
from willbuy.actions.selection import MEMBERS, Crossings, Selection
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import CLICK, IDENTIFY
from willbuy.schemas.messages import Score
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR, format_instant


def selected(rows, share=0.1):
    rows = [(session, user, mark, T + at) for session, user, mark, at in rows]
    return Selection("Some", pl.DataFrame(rows, MEMBERS, orient="row"), share)


def orders(events, days=30):
    return Orders.of(buys_and_links(activity([*events, event("end", None, days * DAY, CLICK)])))


def lift(acted_on, holdout, price=10, share=0.1, days=30, more=()):
    """Each group is its buyers and its size."""
    rows, buys = list(more), []
    for mark, (buyers, size) in ((False, acted_on), (True, holdout)):
        rows += [(f"{mark}{number}", None, mark, 0) for number in range(size)]
        buys += [event(f"{mark}{number}", None, HOUR, price=price) for number in range(buyers)]
    return measure_lift(selected(rows), orders(buys, days), share)


def test_a_visitors_orders_count_under_any_id_for_7_days_by_their_first_mark():
    members = [("a", None, True, 0), ("phone", "ann", False, HOUR), ("b", None, False, DAY)]
    events = [
        event("a", "ann", 2 * HOUR, IDENTIFY),
        event("a", None, 0, price=1000),  # It was placed before the moment.
        *[event("a", "ann", 3 * HOUR, price=10, quantity=2)] * 2,
        event("a", "ann", 3 * HOUR, item="z"),
        event("phone", None, DAY, price=5),
        event(None, "ann", 7 * DAY, price=1),
        event("a", None, 7 * DAY + 1, price=1000),
        event("other", "b", 2 * DAY, price=1000),
    ]
    found = outcomes(selected(members), orders(events))
    assert found["session", "holdout", "orders", "revenue", "unpriced"].rows() == [
        ("a", True, 3, 26, 1),
        ("b", False, 0, 0, 0),
    ]


@pytest.mark.parametrize(
    ("acted_on", "holdout", "words"),
    [
        ((360, 900), (20, 100), "a gain: 95 to 247 more visitors.* Revenue is higher"),
        ((180, 900), (40, 100), "a loss: .* Revenue is lower"),
        ((180, 900), (20, 100), "about 34,137 more visitors.* could be chance"),
        ((8100, 9000), (900, 1000), "enough visitors to see one"),
        ((0, 90), (1, 10), "too few buyers to judge the revenue"),
        ((0, 90), (0, 10), "nobody in either group has ordered"),
    ],
)
def test_the_verdict_is_in_plain_words(acted_on, holdout, words):
    assert re.search(words, verdict := lift(acted_on, holdout).verdict), verdict


def test_without_prices_there_is_no_revenue():
    found = lift((9, 90), (1, 10), price=None)
    assert (found.revenue, found.unpriced, found.order_rate.acted_on) == (None, 10, 0.1)


def test_visitors_whose_days_are_not_over_wait():
    found = lift((9, 90), (1, 10), days=7, more=[("new", None, False, 1)])
    assert (found.acted_on.visitors, found.waiting) == (90, 1)
    with pytest.raises(WillbuyError, match=r"All 100 visitors wait.* 2020-09-20 12:26"):
        lift((9, 90), (1, 10), days=6)


@pytest.mark.parametrize("share", [0.1, 0])
def test_groups_of_the_wrong_sizes_are_refused(share):
    with pytest.raises(WillbuyError, match=r"50 of the 1,000 .* about 100 \(10.0%\)"):
        lift((9, 950), (1, 50), share=share)


def test_too_few_visitors_and_unmarked_ones_are_refused():
    with pytest.raises(WillbuyError, match="nobody to compare with"):
        lift((1, 5), (0, 0))
    with pytest.raises(WillbuyError, match="nobody to compare"):
        lift((0, 0), (0, 0))
    with pytest.raises(WillbuyError, match="1 of the 101 visitors have no holdout mark"):
        lift((9, 90), (1, 10), more=[("x", None, None, 0)])


def test_a_crossing_is_the_first_score_that_reaches_the_probability():
    def score(at, probability, holdout):
        return Score("a", format_instant(T + at), 1, probability, [], [], "v1", holdout=holdout)

    crossings = Crossings(0.2, T)
    crossings.add([])
    crossings.add([score(-1, 0.9, False), score(1, 0.1, False), score(2, 0.2, True)])
    crossings.add([score(3, 0.9, False)])
    found = outcomes(crossings.selection(), orders([]))
    assert found["holdout", "ts"].rows() == [(True, T + 2)]


def test_the_home_keeps_the_latest_lift(tmp_path):
    settings, found = Settings(home=str(tmp_path)), lift((9, 90), (1, 10))
    assert last_lift(settings) is None
    record_lift(settings, found)
    assert last_lift(settings) == found
