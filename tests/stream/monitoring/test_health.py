import msgspec
import pytest

from tests.shops import START, Event, events_of
from willbuy.schemas.events import BUY
from willbuy.schemas.times import HOUR, MINUTE
from willbuy.storage.rounds import Round
from willbuy.stream.monitoring.activity import Buying
from willbuy.stream.monitoring.health import problems
from willbuy.stream.monitoring.live_quality import Quality
from willbuy.stream.monitoring.summaries import Partition, Second, Summary

NOW = START


def worker(clicks=None, buys=None, **changes):
    usual = {"owned": True, "lag": 0, "replaying": False, "stuck_seconds": 0}
    partitions = [
        Partition("clicks/0", False, **usual | (clicks or {})),
        Partition("buys/0", True, **usual | (buys or {})),
    ]
    blank = {list: [], dict: {}, int: 0, float: 0, str: "a"}
    fields = {
        field.name: blank.get(getattr(field.type, "__origin__", field.type))
        for field in msgspec.structs.fields(Summary)
        if field.required
    }
    known = {"at": NOW, "events": 1, "partitions": partitions, "quality": Quality()}
    return Summary(**fields | known | changes)


def found(*workers, latest=None):
    return " ".join(problems(list(workers), latest, 2 * MINUTE, NOW))


UNWELL = {
    "No worker is running": [worker(at=NOW - MINUTE), worker(name="b", stopped=True)],
    "rejected: 11 of 21": [worker(seconds=[Second(NOW, 10, 11, 0)])],
    "Buys have stopped": [worker(missed_buyers=10), worker(name="b", missed_buyers=10)],
    "(buys/0): no worker has taken it": [worker(buys={"owned": False})],
    "(clicks/0): no worker": [worker({"owned": False}, unready_seconds=60)],
    "(clicks/0): its records wait": [worker({"lag": 1, "stuck_seconds": 60})],
    "Worker a makes no progress": [worker(stalled_seconds=60)],
    "not served. Damaged.": [worker(refusal="Damaged.")],
}
WELL = {
    "a quiet shop": [worker(last_buy=NOW - 100 * HOUR)],
    "a few rejects": [worker(seconds=[Second(NOW, 0, 9, 0)])],
    "old rejects": [worker(seconds=[Second(NOW - 6 * MINUTE, 0, 999, 0)])],
    "one bad partition": [
        worker(seconds=[Second(NOW, 0, 50, 0)]),
        worker(name="b", seconds=[Second(NOW, 90, 0, 0)]),
    ],
    "unread buys": [worker(buys={"lag": 5}, missed_buyers=99)],
    "buys at another worker": [worker(missed_buyers=30), worker(name="b", last_buy=NOW)],
    "a backlog that moves": [worker({"lag": 10**6})],
    "a rebalance": [worker({"owned": False}, unready_seconds=5)],
    "a restart on the same port": [worker(at=NOW - 1, stalled_seconds=99), worker()],
}


@pytest.mark.parametrize("problem", UNWELL)
def test_a_failure_is_named(problem):
    assert problem in found(*UNWELL[problem])


@pytest.mark.parametrize("case", WELL)
def test_what_only_looks_like_a_failure_is_none(case):
    assert not found(*WELL[case])


def test_a_retrainer_may_fail_once_and_be_refused_but_not_go_on_failing_or_stop():
    assert not found(worker(), latest=Round(NOW, "failed", "Full.", None, 1, HOUR))
    assert not found(worker(), latest=Round(NOW - 99 * HOUR, "refused", "Worse."))
    assert "2 rounds in a row" in found(worker(), latest=Round(NOW, "failed", "Full.", None, 2))
    assert "has stopped" in found(worker(), latest=Round(NOW - 4 * HOUR, "skipped", "", every=HOUR))


def test_buys_are_missed_by_the_shop_s_own_rate_and_in_event_time():
    def add(times, *kind, labelled=True):
        buying.add(events_of([Event(str(ts), ts, "a", *kind) for ts in times], labelled).rows)

    buying = Buying()
    add(range(START + 19, START + 20_000, 20), BUY)  # A backlog's buys are read first.
    add(range(START, START + 20_000))
    add(range(START + 20_000, START + 30_000), labelled=False)
    assert buying.missed_buyers == 0
    add(range(START + 30_000, START + 31_000))
    assert buying.missed_buyers == pytest.approx(50, rel=0.05)
