import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.shops import START, Event, events_of, logs, slow_visits, visits_of
from willbuy.engine.sessions.events import NO_EVENTS
from willbuy.engine.sessions.open_sessions import Finished, Sessions
from willbuy.engine.sessions.timeline import Block, Timeline
from willbuy.engine.sessions.watermark import Clock, Read, Source
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import DAY, HOUR, MIN_TIME, MINUTE, SECOND


def clock(sources=2):
    return Clock(HOUR, [Source(0) for _ in range(sources)])


def block(source, start, rows):
    newest = max(row.ts for row in rows)
    read = Read(source, start, start + len(rows), len(rows), newest, newest)
    return Block.decode(Block([read], events_of(rows), np.arange(start, read.stop)).encode())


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


def run(blocks, finishes):
    timeline, visits, late = Timeline(0, clock(), Sessions(HOUR)), [], 0
    for offset, each in enumerate(blocks):
        for result in timeline.take(offset, each):
            if isinstance(result, Finished):
                visits += visits_of(result.visits)
            else:
                late += len(result.late)
        if finishes(offset):
            visits += visits_of(timeline.finish().visits)
    return visits + visits_of(timeline.sessions.finish(START + 99 * DAY).visits), late


def spread(rows, draw):
    partitions = [[], []]
    for row in rows:
        partitions[draw(st.integers(0, 1))].append(row)
    return partitions


@given(logs(), st.data())
def test_partitions_in_time_order_give_the_batch_s_visits_however_they_are_read(rows, data):
    partitions = spread(sorted(rows, key=lambda row: row.ts), data.draw)
    visits, late = run(list(blocks_of(partitions, data.draw)), lambda _: True)
    assert (sorted(visits), late) == (sorted(slow_visits(rows)[0]), 0)


@given(logs(steps=12), st.data())
def test_workers_agree_on_disordered_events_however_often_they_end_visits(rows, data):
    blocks = list(blocks_of(spread(rows, data.draw), data.draw))
    assert run(blocks, lambda _: True) == run(blocks, lambda _: False)


def test_a_gap_in_the_log_is_an_error():
    with pytest.raises(WillbuyError, match="lost records"):
        run([block(0, 5, [Event("1", START)])], bool)


def test_a_log_of_a_newer_format_is_refused():
    data = Block([], NO_EVENTS, np.empty(0, np.int64)).encode()
    with pytest.raises(WillbuyError, match="format 2"):
        Block.decode(b"\x02" + data[1:])


class TestClock:
    NOW = START + 999 * DAY

    def idle(self, clock, after, sources=(0, 1)):
        at = [clock.sources[source].offset for source in sources]
        idle_at = self.NOW + after
        clock.apply([Read(s, o, o, idle_at=idle_at) for s, o in zip(sources, at, strict=True)])
        return clock.time

    def busy(self, clock, source, newest, after=0, **more):
        at = clock.sources[source].offset
        clock.apply(
            [Read(source, at, at + 1, 1, newest, min(newest, self.NOW), self.NOW + after, **more)]
        )
        return clock.time

    def test_time_is_that_of_the_slowest_partition(self):
        time = clock()
        assert self.busy(time, 0, START + DAY) == MIN_TIME
        assert self.busy(time, 1, START) == START

    def test_an_idle_partition_follows_the_others_a_tick_behind(self):
        time = clock()
        self.busy(time, 0, START)
        assert self.idle(time, 0, [1]) == MIN_TIME
        self.busy(time, 0, START + DAY)
        assert self.idle(time, 0, [1]) == START

    def test_the_wall_clock_carries_time_just_far_enough_to_end_every_visit(self):
        time = clock()
        self.busy(time, 0, START)
        self.idle(time, MINUTE)
        assert self.idle(time, DAY) == START + MINUTE
        assert self.idle(time, 2 * DAY) == self.idle(time, 3 * DAY) == START + HOUR + 1
        assert not any(map(time.can_move, time.sources))

    def test_a_click_from_a_fast_clock_waits_for_time_and_still_ends(self):
        time = clock(1)
        assert self.busy(time, 0, self.NOW + MINUTE) == self.NOW
        self.idle(time, DAY, [0])
        assert self.idle(time, DAY, [0]) == self.NOW + MINUTE + HOUR + 1

    def test_a_backlog_that_reaches_one_partition_first_leaves_time_where_it_was(self):
        time = clock()
        self.busy(time, 0, START)
        self.idle(time, DAY), self.idle(time, DAY + SECOND)
        self.busy(time, 0, START + DAY, DAY + 2 * SECOND)
        assert self.idle(time, DAY + 2 * SECOND, [1]) == START + HOUR + 1

    def test_a_stale_worker_s_word_that_a_partition_is_idle_means_nothing(self):
        time = clock(1)
        self.busy(time, 0, START)
        time.apply([Read(0, 0, 0, idle_at=self.NOW + DAY)] * 2)
        assert time.time == START

    def test_only_marks_move_a_replay_s_time(self):
        time = clock(1)
        assert self.busy(time, 0, START + DAY, mark=START, replaying=True) == START
        assert self.idle(time, DAY, [0]) == self.idle(time, DAY, [0]) == START
        assert self.busy(time, 0, MIN_TIME, mark=START + 2 * DAY) == START + 2 * DAY
