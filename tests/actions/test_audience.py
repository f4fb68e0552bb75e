import csv

import pytest

from tests.actions.recent import T, audience, event, visit
from willbuy.actions.audience import COLUMNS, to_csv
from willbuy.schemas.events import CART, CLICK, IDENTIFY, PAGE, UNCART
from willbuy.schemas.times import HOUR, MINUTE, format_instant


def listed(*arguments, **options):
    return audience(*arguments, **options).rows["session"].to_list()


def test_each_visitor_is_listed_once_by_their_likeliest_visit():
    visits = [visit("a", "ann", 0.3), visit("b", "ann", 0.6), visit("ann", None, 0.7)]
    visits += [visit("c", None, 0.2), visit("c", None, 0.1, 2 * HOUR), visit("d", None, 0.01)]
    expected = [(None, "ann", 0.7), ("ann", "b", 0.6), (None, "c", 0.2)]
    assert audience(visits).rows["user", "session", "probability"].rows() == expected
    assert listed(visits, top=2) == ["ann", "b"]
    assert len(listed(visits, min_probability=0)) == 4


def test_no_visits_give_an_empty_list_with_its_columns():
    assert to_csv(audience([]).rows).decode().strip() == ",".join(COLUMNS)


def test_the_return_probability_ranks_and_an_older_versions_visits_keep_their_places():
    newer = [
        visit(name, None, 0.9 - p, return_probability=p) for name, p in [("a", 0.01), ("b", 0.04)]
    ]
    assert listed(newer) == ["b", "a"]
    assert listed([*newer, visit("c", None, 0.3), visit("d", None, 0.2)]) == ["b", "c", "a", "d"]


@pytest.mark.parametrize(
    ("others", "events", "is_listed"),
    [
        ([], [event("a", None, 5 * HOUR)], False),
        ([], [event("b", "ann", 1)], False),
        ([], [event(None, "ann", 2 * HOUR)], False),
        ([], [event("b", "ann", kind=IDENTIFY), event("b", None, 1)], False),
        ([visit("b", "ann", at=2 * HOUR, bought=["y"])], [], False),
        ([visit("b", "ann", 0.01, 2 * HOUR)], [event("b", None, 9 * HOUR)], False),
        ([visit("b", "ann", at=-2 * HOUR, bought=["y"])], [event("b", "ann", -1)], True),
        ([], [event("b", "bob", 1), event("ann", None, 1)], True),
    ],
)
def test_a_buy_since_under_any_id_takes_its_user_off_the_list(others, events, is_listed):
    chosen = audience([visit("a", "ann"), *others], events)
    assert (len(chosen.rows), chosen.bought) == (is_listed, not is_listed)


def test_a_visitor_who_logs_in_later_is_that_user():
    login = event("a", "ann", kind=IDENTIFY)
    assert audience([visit("a")], [login]).rows["user"].to_list() == ["ann"]
    assert not listed([visit("a")], [login, event("b", "ann", 1)])


@pytest.mark.parametrize(
    ("kind", "at", "is_listed"),
    [
        (CLICK, 99.5, False),
        (PAGE, 99.5, False),
        (IDENTIFY, 99.5, True),
        (PAGE, 90, True),
        (CLICK, 90, False),  # The stream lags, and this visit is still open.
        (CLICK, 40, True),
    ],
)
def test_whoever_is_back_on_the_site_on_any_device_is_left_out(kind, at, is_listed):
    visits = [visit("a", "ann"), visit("z", None, 0.01, 50 * HOUR)]
    chosen = audience(visits, [event("phone", "ann", int(at * HOUR), kind)])
    assert (len(chosen.rows), chosen.on_site) == (is_listed, not is_listed)


def test_the_top_is_taken_before_the_holdout_is_removed():
    visits = [visit(str(n), None, 0.9 - n / 10, holdout=n in (1, 3)) for n in range(5)]
    chosen = audience(visits, top=3)
    assert chosen.rows["session"].to_list() == ["0", "2"]
    assert chosen.holdout["session"].to_list() == ["1"]
    assert chosen.left_out() == ["Left out, as they are in the holdout: 1."]


def test_a_visitors_latest_mark_counts():
    assert not listed([visit("a", holdout=False), visit("a", "ann", 0.01, 2 * HOUR, holdout=True)])


@pytest.mark.parametrize(
    ("later", "items", "carted", "value"),
    [
        ([], ["=x", "y"], ["z", "y", "w"], 99),
        ([(UNCART, "y")], ["=x"], ["z", "w"], 2 * 10 + 0.5),
        ([(UNCART, "y"), (CART, "y")], ["=x", "y"], ["z", "y", "w"], 99),
        ([(UNCART, "=x")], ["y"], ["z", "y", "w"], 99),
        ([(UNCART, item) for item in "zyw"], ["=x"], [], None),
    ],
)
def test_removed_items_leave_the_row_and_its_value(later, items, carted, value):
    lines = [("z", 10, 2), ("y", 78.5, 1), ("w", 0.5, None)]
    events = [event("a", None, 0, CART, *line) for line in lines]
    events += [event("b", "ann", (n + 1) * MINUTE, *each) for n, each in enumerate(later)]
    visits = [visit("a", "ann", carted=["z", "y", "w"], value=99), visit("c", None, 0.1, HOUR)]
    rows = audience(visits, events).rows["items", "carted", "value"].rows()
    assert rows == [(items, carted, value), (["=x", "y"], [], None)]


def test_a_csv_keeps_ids_as_text():
    data = to_csv(audience([visit("007", 'é;=2,"', carted=["1"], value=9.5)]).rows)
    assert list(csv.reader(data.decode("utf-8-sig").splitlines()))[1:] == [
        ["é;'=2,\"", "'007", "0.5", format_instant(T + HOUR), "'=x|y", "1", "9.5", ""]
    ]
