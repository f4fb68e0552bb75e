"""The features of visitors, pages, checkout steps and orders."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.sessions.test_links import at, from_file, logs_with_users
from tests.shops import START
from willbuy.engine.counts.tables import Counts
from willbuy.engine.counts.visitor_table import PAST, WHO, VisitorTable
from willbuy.engine.features.compute import compute_features
from willbuy.engine.features.group import NEVER
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.prefixes import moments_of, prefixes_at
from willbuy.engine.sessions.visits import Visits, cut
from willbuy.schemas.events import BUY, CART, CHECKOUT, CLICK, PAGE, UNCART
from willbuy.schemas.times import DAY, HOUR, MINUTE

A_DAY = 24 * 60


def counted(*rows):
    steps = from_file(rows)
    buys = np.concatenate(
        [step.loose_buys.rows for step in steps], dtype=steps[0].loose_buys.rows.dtype
    )
    return Counted.at_ends(Visits.concat([step.visits for step in steps]), HOUR, buys)


def live(known):
    """Give the features of every live score, in order of time."""
    moments = np.sort(moments_of(known.visits), order="known", kind="stable")
    return compute_features(Counts(), prefixes_at(known.visits, moments), moments["known"], known)


def last_row(features, *names):
    return {name: float(features.column(name)[-1]) for name in names}


def test_a_user_has_the_past_of_all_their_sessions_also_from_before_the_login():
    known = counted(
        at(0),
        at(1, kind=CART),
        at(2, kind=BUY),
        at(A_DAY, user="u"),
        at(A_DAY + 1, kind=CART),
        at(A_DAY + 2, kind=CHECKOUT),
        at(2 * A_DAY, "u"),  # A session with the user's id is somebody else.
        at(3 * A_DAY + 1, "2", user="u"),
    )
    expected = {
        "away": 2 * DAY,
        "known_for": 3 * DAY + MINUTE,
        "since_cart": 2 * DAY,
        "since_buy": 3 * DAY - MINUTE,
        "cart_left": 1,
        "earlier_visits": 2,
        "earlier_clicks": 4,
        "earlier_orders": 1,
        "previous_carts": 1,
        "previous_checkouts": 1,
    }
    assert last_row(features := live(known), *expected) == expected
    assert features.column("away")[-2] == NEVER


def test_a_return_within_the_hour_sees_the_visit_that_has_not_ended_and_90_days_forget():
    first = at(0, user="u"), at(1, kind=CART, user="u")
    expected = {"away": 9 * MINUTE, "earlier_visits": 1, "previous_clicks": 2, "cart_left": 1}
    for later in ([], [at(40, "2", user="u"), at(90, "2", user="u")]):  # It has ended by then.
        features = live(counted(*first, at(10, "2", user="u"), *later))
        assert last_row(features, *expected) == expected
    for days, visits in ((89, 1), (91, 0)):
        features = live(counted(*first, at(days * A_DAY, "2", user="u")))
        assert features.column("earlier_visits")[-1] == visits


def test_a_late_buy_enters_the_visitors_past():
    features = live(counted(at(0), at(300, kind=BUY), at(A_DAY)))
    assert last_row(features, "since_buy") == {"since_buy": DAY - 300 * MINUTE}
    assert features.column("earlier_orders").tolist() == [0, 1]


def test_only_an_open_visit_sees_its_orders_and_each_step_brings_a_score():
    kinds = [CHECKOUT, CLICK, PAGE, CART, UNCART, CART, CHECKOUT, BUY, CART]
    known = counted(*(at(2 * number, kind=kind) for number, kind in enumerate(kinds)))
    features = live(known)
    assert features.column("orders").tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert features.column("carts_kept").tolist() == [0, 1, 0, 1, 1, 1, 2]
    assert features.column("checkouts").tolist() == [1, 1, 1, 1, 2, 2, 2]
    assert features.column("carts_after_order")[-1] == 1
    assert compute_features(Counts(), known.visits, known.at).column("orders") == [0]


@pytest.mark.parametrize("delay", [0, 3 * HOUR])
def test_pages_and_sources_have_their_buy_rates_with_late_buys_too(delay):
    rows = []
    for number in range(200):
        ts, is_good = START + number * MINUTE + (number >= 198) * DAY, number % 2
        page, source = ("/good", "mail") if is_good else ("/bad", "ads")
        rows += [(number, ts, PAGE, page, source), (number, ts + 9000, CLICK, "", "")]
        rows += [(number, ts + 9500, CHECKOUT, "/pay", ""), (number, ts + 9600, PAGE, "/done", "")]
        rows += [(number, ts + 9900 + delay, BUY, "", "")] * (number % 4 == 1)
    frame = pl.DataFrame(rows, ["session", "ts", "kind", "page", "source"], orient="row")
    whole = cut(
        Events.from_frame(frame.with_columns(item=pl.lit("a")).cast({"session": str})), HOUR
    )
    known = Counted.at_ends(whole.visits.in_end_order(), HOUR, whole.loose_buys.rows)
    features = compute_features(Counts(), known.visits, known.at, known)[-2:]
    assert features.column("lead_in").tolist() == [9000, 9000]
    for name in ("page_rate_mean", "page_rate_max", "landing_rate", "source_rate"):
        # About 95 visits of each kind are left after fading, shrunk by 20 toward the shop's rate.
        assert features.column(name) == pytest.approx([20 / 115, 210 / 115], abs=0.03)


@settings(max_examples=40)
@given(logs_with_users(150, 14), st.integers(1, 4))
def test_batches_and_restores_change_no_visitors_past(rows, size):
    counts, journal, straight = Counts(), [], Counts()
    straight.add(whole := counted(*rows))
    for step in from_file(rows, [size] * len(rows)):
        counts.add(Counted.at_ends(step.visits, HOUR, step.loose_buys.rows))
        change = counts.changes()
        journal = [*([] if change.whole else journal), *change.entries]
        (again := Counts()).restore(journal)
        counts = again if size % 2 else counts
    ours, theirs = (compute_features(each, whole.visits, whole.at) for each in (again, straight))
    np.testing.assert_array_equal(ours.visits, theirs.visits)


def test_visitors_survive_growth_and_the_forgotten_are_dropped():
    def add(keys, ts):
        who, added = np.zeros(len(keys), WHO), np.zeros(len(keys), PAST)
        who["session"], who["ts"], added["last"], added["visits"] = keys, ts, ts // 1000, 1
        return table.read(who, np.zeros(len(keys), np.int64), who, added)["visits"]

    table, keys = VisitorTable(), np.random.default_rng(0).integers(1, 2**62, 300_000)
    assert not add(keys[:1000], START).any() and not add(keys[1000:50_000], START).any()
    journal = list(table.changes().entries)
    (table := VisitorTable()).restore(journal)
    assert add(keys[:50_000], START + DAY).all()
    add(keys[50_000:], START + 100 * DAY)
    assert len(table) == 250_000
