"""The merge of history and stream, with a history that is held in memory."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.shops import START, Event, events_of, in_lots, logs, slow_visits, visits_of
from willbuy.engine.counts.swap_check import LatestVisits
from willbuy.engine.sessions.duplicates import merge
from willbuy.engine.sessions.events import NO_EVENTS
from willbuy.engine.sessions.open_sessions import Finished, Sessions, finish_all
from willbuy.engine.sessions.visits import cut
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, HOUR, MIN_TIME, MINUTE

sizes = st.lists(st.integers(1, 8), max_size=8)


class Past:
    timeout, holes = HOUR, ()

    def __init__(self, rows):
        self.all = cut(events_of(rows), HOUR).visits.in_end_order()

    def windows(self, since, until):
        cuts = [at for at in (START + 3 * HOUR, START + 7 * HOUR) if since < at < until]
        return list(pairwise([since, *cuts, until]))

    def between(self, since, until):
        return self.all[slice(*np.searchsorted(self.all.spans["last"], [since, until]))]

    def late_buys(self, since, until):
        return NO_EVENTS.rows

    def pieces(self, since, until):
        yield self.between(since, until)


def merged(history, stream, sizes=(), labelled=True):
    """Give what is counted and when, and the stream's visits with whether the history has them."""
    past, sessions, time, counted, seen = Past(history), Sessions(HOUR), MIN_TIME, [], []
    stream = sorted([*stream, Event("end", START + 9 * DAY, kind=BUY)], key=lambda row: row.ts)
    chunks = (events_of(lot, labelled) for lot in in_lots(stream, sizes) if lot)
    for finished in finish_all(chunks, sessions):
        for each in merge(past, time, finished, sessions):
            counted += zip(each.counted.at.tolist(), visits_of(each.counted.visits), strict=True)
            seen += zip(visits_of(each.visits), each.in_history.tolist(), strict=True)
        time = finished.time
    return counted, seen


def rows_in(visits):
    return [row for visit in visits for row in visit.clicks + visit.buys]


@given(logs(), sizes, st.data())
def test_each_visit_is_counted_once_at_its_end_wherever_it_is_known_from(rows, sizes, data):
    visits = slow_visits(rows)[0]
    places = [data.draw(st.sampled_from(["history", "stream", "history stream"])) for _ in visits]
    history, stream = (
        [visit for visit, place in zip(visits, places, strict=True) if name in place]
        for name in ("history", "stream")
    )
    counted, seen = merged(rows_in(history), rows_in(stream), sizes)
    assert sorted(counted) == sorted((visit.clicks[-1].ts + HOUR, visit) for visit in visits)
    assert [at for at, _ in counted] == sorted(at for at, _ in counted)
    assert sorted(seen) == sorted((visit, visit in history) for visit in stream)


@given(logs(), sizes, st.integers(-59_999, 59_999))
def test_a_copy_with_coarser_timestamps_is_counted_once_and_never_before_its_duplicate_ends(
    rows, sizes, shift
):
    history = [row._replace(ts=row.ts // MINUTE * MINUTE) for row in rows]
    counted, seen = merged(history, [row._replace(ts=row.ts + shift) for row in history], sizes)
    ends = [
        (visit.clicks[-1].ts + HOUR + max(shift, 0), visit) for visit in slow_visits(history)[0]
    ]
    assert sorted(counted) == sorted(ends)
    assert all(is_held for _, is_held in seen)


@given(logs(), sizes)
def test_unlabelled_visits_are_counted_only_through_the_history(rows, sizes):
    clicks = [row for row in rows if row.kind != BUY]
    assert merged([], clicks, sizes, labelled=False)[0] == []
    counted = merged(rows, clicks, sizes, labelled=False)[0]
    assert sorted(visit for _, visit in counted) == sorted(slow_visits(rows)[0])


def test_the_visit_after_one_cut_at_24_hours_is_no_copy_of_it():
    rows = [Event("1", START + at) for at in range(0, DAY + HOUR, MINUTE // 2)]
    counted, seen = merged(rows[: 2 * 24 * 60], rows)
    assert [len(visit.clicks) for _, visit in counted] == [2 * 24 * 60, 2 * 60]
    assert [is_held for _, is_held in seen] == [True, False]


def test_the_second_half_of_a_split_visit_is_no_copy_of_the_first():
    counted, seen = merged([Event("1", START)], [Event("1", START + 5000)])
    assert len(counted) == 2 and not seen[0][1]


def test_counts_need_rebuilding_only_for_history_that_the_stream_did_not_bring():
    done = [Event("1", START), Event("1", START + 1, kind=BUY), Event("2", START + MINUTE)]
    recent, now = LatestVisits(MIN_TIME), START + 2 * HOUR
    recent.add(Finished(Past(done).all, NO_EVENTS, now), HOUR)
    assert recent.cover(Past(done), now)
    assert recent.cover(Past([*done, Event("still open", now - MINUTE)]), now)
    assert not recent.cover(Past([*done, Event("unseen", START)]), now)
    assert not recent.cover(Past(done[:1]), now)
    goes_on = [Event("2", START + at * MINUTE) for at in (1, 50, 100)]
    assert not recent.cover(Past(goes_on), now)
    assert not LatestVisits(now).cover(Past(done), now)
