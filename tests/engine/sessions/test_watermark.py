from tests.shops import START
from willbuy.engine.sessions.watermark import (
    Idle,
    OffsetRange,
    PartitionProgress,
    TopicChange,
    Watermark,
)
from willbuy.schemas.times import DAY, HOUR, MIN_TIME, MINUTE


def watermark(sources=2):
    return Watermark(HOUR, [PartitionProgress("clicks", number, 0) for number in range(sources)])


def clicks(held, source, time, **more):
    at, held.newest_click = held.sources[source].offset, max(held.newest_click, time)
    held.apply([OffsetRange(source, at, at + 1, 1, time, time, **more)])
    return held.time


def buys(held, source, time):
    at = held.sources[source].offset
    held.apply([OffsetRange(source, at, at + 1, 1, reached=time)])
    return held.time


def idle(held, until, sources=(0, 1), **more):
    held.apply([Idle(each, held.sources[each].offset, until, **more) for each in sources])
    return held.time


def test_the_watermark_is_that_of_the_slowest_partition():
    held = watermark()
    assert clicks(held, 0, START + DAY) == MIN_TIME
    assert clicks(held, 1, START) == START


def test_an_idle_partition_follows_the_others_a_tick_behind():
    held = watermark()
    clicks(held, 0, START)
    assert idle(held, START, [1]) == MIN_TIME
    clicks(held, 0, START + DAY)
    assert idle(held, START + DAY, [1]) == START


def test_idleness_goes_just_far_enough_to_end_every_visit():
    held = watermark()
    clicks(held, 0, START)
    idle(held, START + MINUTE)
    assert idle(held, START + DAY) == START + MINUTE
    assert idle(held, START + DAY) == idle(held, START + DAY) == START + HOUR + 1
    assert not any(map(held.can_move, held.sources))


def test_buys_that_flow_while_clicks_do_not_never_move_it():
    held = watermark()
    clicks(held, 0, START)
    buys(held, 1, START + 3 * HOUR)
    assert idle(held, START + DAY, [0]) <= idle(held, START + DAY, [0]) == START + HOUR + 1


def test_a_stale_worker_s_word_that_a_partition_is_idle_means_nothing():
    held = watermark(1)
    clicks(held, 0, START)
    held.apply([Idle(0, 0, START + DAY)] * 2)
    assert held.time == START


def test_only_marks_move_a_replay_s_time_until_it_is_given_up():
    held = watermark()
    for source in (0, 1):
        clicks(held, source, START + DAY, mark=START, replaying=True)
    assert idle(held, START + DAY) == idle(held, START + DAY) == START
    idle(held, START + DAY, [1], ends_replay=True)
    assert idle(held, START + DAY) <= idle(held, START + DAY) == START + DAY


def test_a_new_partition_holds_it_without_taking_it_back_and_a_closed_one_does_not():
    held = watermark(1)
    clicks(held, 0, START)
    change = TopicChange(0, {"clicks": "new"}, closed=[0], opened=[("clicks", 0, 0)])
    held.apply([change, change])
    assert (held.time, len(held.sources)) == (START, 2)
    assert clicks(held, 1, START + DAY) == START + DAY
