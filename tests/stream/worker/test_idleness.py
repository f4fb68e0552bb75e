from tests.engine.sessions.test_watermark import clicks, watermark
from tests.shops import START
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND
from willbuy.stream.worker.clock import SteadyClock
from willbuy.stream.worker.idleness import Idleness


class Ticks:
    def __init__(self):
        self.watermark, self.idleness, self.now = watermark(1), Idleness(MINUTE), 0

    def __call__(self, count, every=SECOND, unread=0):
        for _ in range(count):
            self.now, offset = self.now + every, self.watermark.sources[0].offset
            quiet = {0: (offset, offset + unread)}
            self.watermark.apply(self.idleness.tick(self.watermark.copy(), self.now, quiet))
        return self.watermark.time


def test_a_quiet_shop_s_watermark_keeps_pace_with_the_clock_until_its_visits_have_ended():
    ticks = Ticks()
    clicks(ticks.watermark, 0, START)
    assert ticks(62) == START + MINUTE
    assert ticks(4000) == START + HOUR + 1


def test_a_late_click_after_a_quiet_night_still_gets_its_whole_timeout():
    ticks = Ticks()
    clicks(ticks.watermark, 0, START)
    ticks(8000)
    ticks.watermark.newest_click = known = ticks.watermark.time
    assert known < ticks(61) <= known + MINUTE


def test_neither_an_outage_nor_unread_records_are_idleness():
    ticks = Ticks()
    clicks(ticks.watermark, 0, START)
    assert ticks(100, unread=1) == START
    ticks = Ticks()
    clicks(ticks.watermark, 0, START)
    assert ticks(3, every=HOUR) < START + MINUTE


def test_a_silent_replay_is_given_up_only_for_other_records():
    ticks = Ticks()
    clicks(ticks.watermark, 0, START, mark=START, replaying=True, ends_unmarked=False)
    assert ticks(200) == START
    clicks(ticks.watermark, 0, START, mark=START, replaying=True, ends_unmarked=False)
    clicks(ticks.watermark, 0, START + DAY, ends_unmarked=True)
    assert ticks(59) == START and ticks(4) >= START + DAY


def test_a_silent_replay_is_given_up_though_no_partition_is_ever_quiet():
    held, idleness = watermark(1), Idleness(MINUTE)
    clicks(held, 0, START, mark=START, replaying=True)
    for second in range(70):
        clicks(held, 0, START + DAY + second * SECOND, ends_unmarked=True)
        held.apply(idleness.tick(held.copy(), second * SECOND, {}))
    assert held.time > START + DAY


def test_the_clock_follows_a_step_only_once_it_has_lasted_ten_minutes():
    passed, step = 0, 0
    clock = SteadyClock(lambda: START + passed + step, lambda: passed)
    for passed, step, followed in [  # noqa: B007
        (SECOND, DAY, 0),
        (14 * SECOND, 500, 500),
        (10 * MINUTE, DAY, 500),
        (11 * MINUTE, DAY, DAY),
    ]:
        assert clock() == START + passed + followed
