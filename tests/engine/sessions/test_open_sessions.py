import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.shops import START, Event, events_of, in_lots, logs, rows_of, slow_visits, visits_of
from willbuy.engine.sessions.open_sessions import MAX_OPEN_EVENTS, Sessions, finish_all
from willbuy.engine.sessions.visits import cut
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import DAY, HOUR, MINUTE

sizes = st.lists(st.integers(0, 8), max_size=8)


def by_time(rows):
    return sorted(rows, key=lambda row: row.ts)


@given(logs())
def test_events_survive_the_round_trip_through_their_arrays(rows):
    assert rows_of(events_of(rows)[::-1].pack()) == rows[::-1]


@given(st.one_of(st.tuples(logs(), st.just(HOUR)), st.tuples(logs(4 * HOUR), st.just(DAY))))
def test_events_in_any_order_are_cut_as_the_rule_says(case):
    rows, timeout = case
    found, (visits, loose) = cut(events_of(rows), timeout), slow_visits(rows, timeout)
    assert sorted(visits_of(found.visits)) == sorted(visits)
    assert sorted(rows_of(found.loose_buys)) == sorted(loose)


@given(st.one_of(st.tuples(logs(), st.just(HOUR)), st.tuples(logs(4 * HOUR), st.just(DAY))), sizes)
def test_visits_come_out_once_and_in_end_order_whatever_the_batches(case, sizes):
    rows, timeout = case
    chunks = (events_of(lot) for lot in in_lots(by_time(rows), sizes) if lot)
    steps = list(finish_all(chunks, Sessions(timeout)))
    found = [visit for step in steps for visit in visits_of(step.visits)]
    visits, loose = slow_visits(rows, timeout)
    assert sorted(found) == sorted(visits)
    assert [each.clicks[-1].ts for each in found] == sorted(each.clicks[-1].ts for each in found)
    assert sorted(row for step in steps for row in rows_of(step.loose_buys)) == sorted(loose)


@given(logs(), sizes)
def test_sessions_restored_from_their_journal_go_on_alike(rows, sizes):
    sessions, journal, found = Sessions(HOUR), [], []
    for number, lot in enumerate(filter(None, in_lots(by_time(rows), sizes))):
        sessions.add(events_of(lot))
        found += visits_of(sessions.finish(lot[-1].ts).visits)
        change = sessions.changes()
        journal = [*([] if change.whole else journal), *change.entries]
        if number % 3 == 2:
            (sessions := Sessions(HOUR)).restore(journal)
    (sessions := Sessions(HOUR)).restore(journal)
    found += visits_of(sessions.finish(START + 100 * DAY).visits)
    assert sorted(found) == sorted(slow_visits(rows)[0])


def test_a_checkpoint_holds_what_changed_and_finished_visits_leave_the_journal():
    sessions = Sessions(HOUR)
    sessions.add(events_of(Event(str(number), START + number) for number in range(50_000)))
    stored = sum(map(len, sessions.changes().entries))
    sessions.add(events_of([Event("new", START + MINUTE)]))
    assert len(sessions.finish(START + HOUR + 10).visits) == 10
    change = sessions.changes()
    assert not change.whole and sum(map(len, change.entries)) < stored / 1000

    sessions.finish(START + HOUR + 50_000)
    change = sessions.changes()
    assert len(sessions) == 1
    assert change.whole and sum(map(len, change.entries)) < stored / 1000


def test_visits_stay_whole_through_compactions_and_a_change_can_be_read_after_them():
    rows = [Event(str(at % 7 + at // 20), START + at * 10_000, str(at)) for at in range(9000)]
    sessions, found, changes = Sessions(HOUR), [], []
    for start in range(0, len(rows), 500):
        sessions.add(events_of(rows[start : start + 500]))
        changes.append(sessions.changes())
        found += visits_of(sessions.finish(rows[start + 499].ts).visits)
    assert sum(change.whole for change in changes) > 3
    found += visits_of(sessions.finish(START + 100 * DAY).visits)
    assert sorted(found) == sorted(slow_visits(rows)[0])
    (first := Sessions(HOUR)).restore(changes[0].entries)
    early = visits_of(first.finish(START + 100 * DAY).visits)
    assert sorted(early) == sorted(slow_visits(rows[:500])[0])


def test_a_bot_keeps_its_clicks_up_to_the_limit_and_the_rest_are_refused():
    clicks = events_of(Event("bot", START + at, str(at % 999)) for at in range(MAX_OPEN_EVENTS + 2))
    sessions = Sessions(HOUR)
    shuffled = clicks[np.random.default_rng(0).permutation(len(clicks))]
    assert sessions.add(shuffled).tolist() == [MAX_OPEN_EVENTS, MAX_OPEN_EVENTS + 1]
    times = sessions.finish(START + DAY).visits.events.rows["ts"]
    assert len(times) == MAX_OPEN_EVENTS and (np.diff(times) > 0).all()
    with pytest.raises(WillbuyError, match="'bot' has over 250,000"):
        list(finish_all([clicks], Sessions(HOUR)))
