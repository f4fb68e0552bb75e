from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.shops import START, Event, events_of, logs, rows_of, slow_visits, users_of, visits_of
from willbuy.engine.sessions.blocks import Block, BlockHeader
from willbuy.engine.sessions.open_sessions import Finished, Sessions
from willbuy.engine.sessions.repeats import RecentEvents
from willbuy.engine.sessions.timeline import Timeline
from willbuy.engine.sessions.watermark import OffsetRange, PartitionProgress, Watermark
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, HOUR, MAX_TIME, MINUTE


def block(source, start, rows, misdated=0):
    newest, events = max(row.ts for row in rows), events_of(rows)
    events.rows["misdated"] = misdated
    read = OffsetRange(source, start, start + len(rows), len(rows), newest, newest)
    return Block(BlockHeader([read]), events, np.arange(start, read.stop)).encode()


def blocks_of(partitions, draw):
    """Read partitions in any interleaving, and now and then go back, as a zombie would."""
    offsets = [0] * len(partitions)
    while unread := [at for at, rows in enumerate(partitions) if offsets[at] < len(rows)]:
        source = draw(st.sampled_from(unread))
        start = max(offsets[source] - draw(st.integers(0, 3)), 0)
        stop = offsets[source] + draw(st.integers(1, 5))
        yield block(source, start, partitions[source][start:stop])
        if draw(st.booleans()):
            yield block(source, 0, partitions[source][:1])
        offsets[source] = stop


class Run:
    """What a timeline makes of blocks. It may be restored from its journals after each."""

    def __init__(self, blocks, sources=2, finishes=True, restores=False):
        partitions = [PartitionProgress("clicks", number, 0) for number in range(sources)]
        timeline = Timeline(0, Watermark(HOUR, partitions), Sessions(HOUR))
        self.visits, self.spans, self.loose, self.backfill = [], [], [], []
        journals, self.users, self.context = [[], [], []], [], []
        for offset, each in enumerate(blocks):
            for result in timeline.apply(offset, each):
                if isinstance(result, Finished):
                    self._note(result)
                else:
                    self.backfill += rows_of(result.backfill)
            if finishes:
                self._note(timeline.finish())
            if restores:
                parts = timeline.sessions, timeline.recent, timeline.sessions.links
                for journal, part in zip(journals, parts, strict=True):
                    change = part.changes()
                    journal[:] = [*([] if change.whole else journal), *change.entries]
                timeline.sessions, timeline.recent = Sessions(HOUR), RecentEvents()
                timeline.sessions.restore(journals[0])
                timeline.recent.restore(journals[1])
                timeline.sessions.links.restore(journals[2])
        timeline.watermark.time = MAX_TIME
        self._note(timeline.finish())
        self.totals = timeline.totals

    def _note(self, finished):
        self.visits += visits_of(finished.visits)
        self.spans += finished.visits.spans[["session", "first", "known", "delay"]].tolist()
        self.users += users_of(finished.visits)
        self.context += finished.visits.context().to_frame(with_arrival=True).rows()
        buys = finished.loose_buys
        self.loose += zip(buys.rows["known"].tolist(), rows_of(buys), strict=True)

    def results(self):
        return (
            self.visits,
            self.spans,
            sorted(self.loose),
            self.backfill,
            self.totals,
            self.users,
            self.context,
        )


def one_by_one(*rows):
    return Run([block(0, at, [row]) for at, row in enumerate(rows)], sources=1)


def spread(rows, draw):
    partitions = [[], []]
    for row in rows:
        partitions[draw(st.integers(0, 1))].append(row)
    return partitions


@given(logs(), st.data())
def test_partitions_in_time_order_give_the_batch_s_visits_however_they_are_read(rows, data):
    run = Run(blocks_of(spread(sorted(rows, key=lambda row: row.ts), data.draw), data.draw))
    visits, loose = slow_visits(rows)
    assert (sorted(run.visits), run.totals.late) == (sorted(visits), 0)
    assert sorted(run.loose) == sorted((buy.ts, buy) for buy in loose)


@given(st.one_of(logs(steps=12), logs(), logs(step=2 * HOUR, steps=20)), st.data())
def test_workers_agree_on_disordered_events_and_each_event_is_somewhere_once(rows, data):
    blocks = list(blocks_of(spread(rows, data.draw), data.draw))
    run = Run(blocks, restores=True)
    assert run.results() == Run(blocks, finishes=False).results()

    totals = run.totals
    assert totals.accepted + totals.repeated + totals.backfilled == len(rows)
    clicks = [row._replace(ts=row.ts // 1000 * 1000) for v in run.visits for row in v.clicks]
    buys = [row for visit in run.visits for row in visit.buys]
    assert set(Counter(clicks + buys).values()) <= {1}
    assert {*clicks, *buys, *(buy for _, buy in run.loose), *run.backfill} == set(rows)
    assert len({span[:2] for span in run.spans}) == len(run.spans), "an id is used twice"


def test_late_clicks_make_one_visit_that_ends_a_timeout_after_they_became_known():
    now = START + 2 * HOUR
    run = one_by_one(
        Event("on time", now),
        Event("slow", START),
        Event("on time", now + 50 * MINUTE),
        Event("slow", START + 50 * MINUTE),
    )
    slow = next(at for at, visit in enumerate(run.visits) if visit.session == "slow")
    assert len(run.visits) == 2 and len(run.visits[slow].clicks) == 2
    assert run.spans[slow][1:] == (START, now + 50 * MINUTE, 2 * HOUR)


def test_a_repeat_counts_once_after_its_visit_has_ended_and_another_click_gets_another_id():
    run = one_by_one(
        Event("1", START), Event("2", START + 2 * HOUR), Event("1", START), Event("1", START, "b")
    )
    firsts = [visit.clicks for visit in run.visits if visit.session == "1"]
    assert firsts == [[Event("1", START)], [Event("1", START + 1, "b")]]
    assert run.totals.repeated == 1


def test_a_buy_waits_a_day_for_its_clicks():
    buy, later = Event("1", START + MINUTE, kind=BUY), Event("2", START + 20 * HOUR)
    [visit] = [v for v in one_by_one(buy, later, Event("1", START)).visits if v.session == "1"]
    assert visit.buys == [buy]


def test_an_event_over_a_day_behind_is_a_backfill():
    run = one_by_one(Event("1", START + DAY + 1), Event("2", START), Event("3", START + 1))
    assert run.backfill == [Event("2", START)] and len(run.visits) == 2


def test_corrected_events_keep_their_order_and_are_recognised_when_they_come_again():
    ahead = START + 10 * MINUTE
    run = Run(
        [
            block(0, 0, [Event("1", START, kind=BUY)], misdated=ahead + 2),
            block(0, 1, [Event("1", START + 9, "b"), Event("1", START + 9)], [ahead, ahead + 1]),
            block(0, 3, [Event("1", START + MINUTE)], misdated=ahead + 1),
        ],
        sources=1,
    )
    [visit] = run.visits
    assert [row.item for row in visit.clicks] == ["b", "a"] and len(visit.buys) == 1
    assert (run.totals.corrected, run.totals.repeated) == (3, 1)


def test_a_block_that_leaves_a_gap_is_skipped_until_its_records_are_read_in_order():
    first, second = Event("1", START), Event("1", START + 1)
    stray = [block(0, 1, [second]), block(7, 0, [second])]
    assert not Run(stray).visits
    assert Run([*stray, block(0, 0, [first, second])]).visits[0].clicks == [first, second]


def test_a_log_of_a_newer_format_is_refused():
    with pytest.raises(WillbuyError, match="format 3"):
        Block.decode(b"\x03" + Block(BlockHeader()).encode()[1:])
