"""Context, links between sessions and users, and buys with a user alone."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.sessions.test_timeline import Run, blocks_of, one_by_one, spread
from tests.shops import START, Event, events_of, in_lots, rows_of, users_of, visits_of
from willbuy.engine.sessions.carts import rows_in_cart
from willbuy.engine.sessions.events import keys_of
from willbuy.engine.sessions.labels import bought
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.engine.sessions.visits import Visits, cut
from willbuy.schemas.events import BUY, CART, CHECKOUT, CLICK, IDENTIFY, PAGE, UNCART
from willbuy.schemas.times import DAY, HOUR, MINUTE


def at(minutes, session="1", kind=CLICK, user="", item="a"):
    return Event(session, START + minutes * MINUTE, item, kind, user)


def logs_with_users(step=20, steps=20):
    minutes = st.integers(0, steps).map(lambda number: number * step)
    kinds = st.sampled_from([CLICK, CLICK, CLICK, CART, BUY, UNCART, CHECKOUT, PAGE])
    sessions, users = st.sampled_from("123"), st.sampled_from("uv")
    event = st.one_of(
        st.builds(at, minutes, sessions, kinds),
        st.builds(at, minutes, sessions, kinds, users),
        st.builds(at, minutes, sessions, st.just(IDENTIFY), users),
        st.builds(at, minutes, st.just(""), st.just(BUY), users),
    )
    return st.lists(event, min_size=1, max_size=30)


def from_file(rows, sizes=()):
    lots = in_lots(sorted(rows, key=lambda row: row.ts), sizes)
    return list(finish_all((events_of(lot) for lot in lots if lot), Sessions(HOUR)))


def visits_from_file(*rows):
    return Visits.concat([step.visits for step in from_file(rows)])


@settings(max_examples=150)
@given(st.one_of(logs_with_users(), logs_with_users(150, 14)), st.data())
def test_workers_agree_on_users_context_and_buys_however_disordered(rows, data):
    blocks = list(blocks_of(spread(rows, data.draw), data.draw))
    assert Run(blocks, restores=True).results() == Run(blocks, finishes=False).results()


@given(logs_with_users(), st.lists(st.integers(0, 8), max_size=5), st.data())
def test_partitions_in_time_order_give_what_a_file_gives(rows, sizes, data):
    rows = sorted(set(rows), key=lambda row: (row.ts, row))
    run, steps = Run(blocks_of(spread(rows, data.draw), data.draw)), from_file(rows, sizes)
    visits = Visits.concat([step.visits for step in steps])
    assert (run.visits, run.users) == (visits_of(visits), users_of(visits))
    assert run.context == visits.context().to_frame(with_arrival=True).rows()
    assert run.totals.stray_context == sum(step.stray_context for step in steps)


@given(logs_with_users())
def test_context_is_in_the_open_visit_or_else_leads_into_the_next_or_else_is_counted(rows):
    rows = {row._replace(user="") for row in rows if row.session and row.kind != IDENTIFY}
    if not rows:
        return
    steps = from_file(rows, [1] * len(rows))
    visits = Visits.concat([step.visits for step in steps])
    expected, strays = [set() for _ in range(len(visits))], 0
    for row in (row for row in rows if row.kind in (UNCART, CHECKOUT, PAGE)):
        near = [
            number
            for number, (session, clicks, _) in enumerate(visits_of(visits))
            if session == row.session and clicks[0].ts - HOUR <= row.ts <= clicks[-1].ts + HOUR
        ]
        begun = [number for number in near if visits.spans["first"][number] <= row.ts]
        if near:
            expected[begun[-1] if begun else near[0]].add(row)
        strays += not near
    assert [set(rows_of(visits[n : n + 1].context())) for n in range(len(visits))] == expected
    assert sum(step.stray_context for step in steps) == strays


def test_a_link_holds_from_then_on_for_90_days_and_a_user_keeps_the_first_session():
    day = 24 * 60
    visits = visits_from_file(
        at(0),
        at(200, kind=IDENTIFY, user="u"),
        at(400),
        at(500, "2", user="u"),
        at(80 * day, "2"),
        at(171 * day, "2"),
    )
    one, two = keys_of(["1", "2"]).tolist()
    assert users_of(visits) == [
        ("1", "", one),
        ("1", "u", one),
        ("2", "u", one),
        ("2", "u", one),
        ("2", "", two),
    ]


def test_an_open_visit_has_its_user_at_its_first_click():
    sessions = Sessions(HOUR)
    sessions.add(events_of([at(0, user="u"), at(1, "2", IDENTIFY, "u")]))
    sessions.finish(START + 2 * HOUR)
    sessions.add(events_of([at(120, "2")]))
    live = sessions.visits(keys_of(["2"]))
    assert users_of(live) == users_of(sessions.finish(START + DAY).visits)
    assert users_of(live) == [("2", "u", keys_of(["1"])[0])]


def test_a_buy_with_a_user_alone_goes_to_the_latest_visit_begun_by_then():
    clicks = at(0, user="u"), at(10, "2", user="u"), at(12, "3", IDENTIFY, "u")
    run = one_by_one(*clicks, at(15, "", BUY, "u"), at(20, "4"), at(5, "", BUY, "u", "late"))
    buys = {visit.session: [buy.item for buy in visit.buys] for visit in run.visits}
    assert buys == {"1": ["late"], "2": ["a"], "4": []} and not run.loose


def test_such_a_buy_is_a_late_buy_of_an_ended_visit_and_waits_for_a_link():
    run = one_by_one(at(0, user="u"), at(300, "", BUY, "u"))
    assert run.loose == [(START + 300 * MINUTE, at(300, "1", BUY, "u"))]
    run = one_by_one(at(0), at(5, "", BUY, "u"), at(6, "1", IDENTIFY, "u"))
    assert run.visits[0].buys == [at(5, "1", BUY, "u")]


def test_such_a_buy_labels_its_visit_when_it_comes_in_another_file():
    visits = visits_from_file(at(0, user="u"), at(1, "2", user="v"))
    [step, last] = from_file([at(5, "", BUY, "v")])
    assert bought([visits], [step.loose_buys, last.loose_buys])["visit"].tolist() == [1]


def test_a_removal_takes_an_item_out_of_the_cart_until_it_is_added_again():
    kinds = [(CART, "a"), (CART, "b"), (CART, "c"), (UNCART, "a"), (UNCART, "b"), (CART, "b")]
    rows = [at(minute, kind=kind, item=item) for minute, (kind, item) in enumerate(kinds)]
    visits = cut(events_of(rows), HOUR).visits
    assert visits.events[rows_in_cart(visits)[1]].texts("item") == ["c", "b"]


def test_links_survive_growing_and_a_checkpoint_holds_only_those_that_changed():
    sessions, journal, sizes = Sessions(HOUR), [], []
    for lot in (range(5000), range(5000, 20_000), range(20_000, 20_010)):
        sessions.add(events_of(at(n, str(n), IDENTIFY, f"u{n}") for n in lot))
        sessions.finish(START + lot.stop * MINUTE)
        change = sessions.links.changes()
        journal = [*([] if change.whole else journal), *(entries := list(change.entries))]
        sizes.append(sum(map(len, entries)))
    assert sizes[2] < sizes[1] / 100
    (sessions := Sessions(HOUR)).links.restore(journal)
    numbers = np.arange(0, 20_010, 667)
    sessions.add(events_of(at(30_000 + n, str(n)) for n in numbers.tolist()))
    found = users_of(sessions.finish(START + 60 * DAY).visits)
    assert [user for _, user, _ in found] == [f"u{n}" for n in numbers]
