from pathlib import Path
from typing import get_args

import msgspec
import pytest

from tests.shops import START, Event, events_of
from willbuy.engine.sessions.blocks import Gap
from willbuy.engine.sessions.timeline import Totals
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, HOUR, MINUTE
from willbuy.storage.rounds import Round
from willbuy.stream.monitoring.activity import Buying, Clicking
from willbuy.stream.monitoring.findings import ProblemCode
from willbuy.stream.monitoring.health import judge
from willbuy.stream.monitoring.hourly import Hourly, VisitCounts
from willbuy.stream.monitoring.live_quality import Quality
from willbuy.stream.monitoring.progress import Standstill
from willbuy.stream.monitoring.summaries import Partition, Second, Summary

NOW = START - START % HOUR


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


def verdict(*workers, latest=None):
    return judge(list(workers), latest, 2 * MINUTE, NOW)


def found(*workers, latest=None):
    problems = verdict(*workers, latest=latest).problems
    return " ".join(f"{each.code}: {each.cause}" for each in problems)


def days(carts=10, buyers=5, late_buyers=0, export_age=0, hours=48):
    """Hours of 100 visits, 5 of them expected to buy. The latest lack their late buyers."""
    counts = {
        NOW - age * HOUR: VisitCounts(100, {"cart": carts}, 100, 5.0, buyers)
        + VisitCounts(late_buyers=late_buyers * (age > export_age), longest_delay=6 * HOUR)
        for age in range(1, hours + 1)
    }
    hourly = Hourly(counts, min(counts), NOW - 1)
    return {"hourly": hourly, "kind_shares": {"cart": 0.1, "buy": 0.05, "page": 0}, "time": NOW}


def gap(age, records):
    return worker(totals=Totals(gaps=(Gap(NOW - age, "Some are gone.", records),)))


HELD = {"lag": 1, "is_held": True}
EXPORTS = days(buyers=0, late_buyers=5, export_age=6)

UNWELL = {
    "no_worker": [worker(at=NOW - MINUTE), worker(name="b", stopped=True), worker(at=NOW + DAY)],
    "kafka_unreachable": [
        worker({"lag": 1, "stuck_seconds": 99}, unreachable_seconds=99, stalled_seconds=99)
    ],
    "kafka_unreachable: Kafka cannot be reached by b": [
        worker(),
        worker(name="b", unreachable_seconds=3),
    ],
    "worker_stalled": [worker(stalled_seconds=60)],
    "worker_waiting": [worker({"lag": 1, "stuck_seconds": 99}, waiting_for="The registry")],
    "clock_refused": [worker(clock_ahead=HOUR)],
    "archive_failing": [worker(archive_failure="The disk is full.")],
    "summary_unwritten": [worker(write_failure="The disk is full.")],
    "topic_missing": [worker(missing_topics=("buys",), standstill_seconds=99)],
    "partition_offline": [worker({"is_offline": True, "stuck_seconds": 60})],
    "partition_unowned: A partition is stuck (buys/0)": [worker(buys={"owned": False})],
    "partition_unowned": [worker({"owned": False}, unready_seconds=60)],
    "partition_unread": [worker({"lag": 1, "stuck_seconds": 60})],
    "open_transaction": [worker(HELD | {"stuck_seconds": 60}, standstill_seconds=99)],
    "replay_interrupted": [worker(HELD | {"replaying": True, "stuck_seconds": 60})],
    "watermark_stuck": [worker(standstill_seconds=60)],
    "records_lost": [gap(23 * HOUR, 5)],
    "no_events": [worker(records_since_click=20)],
    "no_events: Records": [worker(totals=Totals(accepted=1), missed_clicks=100)],
    "many_rejects": [worker(seconds=[Second(NOW, 189, 11, 0, 200)])],
    "many_rejects: Over 5% of records are rejected: 10 of the last 100": [
        worker(seconds=[Second(NOW - 5 * MINUTE * n, 9, 1, 0, 10) for n in range(10)])
    ],
    "buys_stopped": [worker(missed_buyers=10), worker(name="b", missed_buyers=10)],
    "buys_stopped: Buys": [worker(**EXPORTS, missed_buyers=65, last_buy=NOW - 13 * HOUR)],
    "event_mix_departs": [worker(**days(carts=4))],
    "event_mix_departs: The mix": [worker(**days(carts=21))],
    "buy_rate_departs": [worker(**days(buyers=2))],
    "buy_rate_departs: The": [worker(**days(buyers=0, late_buyers=2, export_age=6))],
    "versions_differ": [worker(model="v1"), worker(name="b", model="v2")],
    "model_refused": [worker(refusal="Damaged.")],
}
WELL = {
    "a quiet shop": [worker(last_buy=NOW - 100 * HOUR)],
    "a few rejects": [worker(seconds=[Second(NOW, 0, 9, 0, 9)])],
    "mended rejects": [
        worker(seconds=[Second(NOW - 6 * MINUTE, 0, 999, 0, 999), Second(NOW, 200, 0, 0, 200)])
    ],
    "one bad partition": [
        worker(seconds=[Second(NOW, 0, 50, 0, 50)]),
        worker(name="b", seconds=[Second(NOW, 950, 0, 0, 950)]),
    ],
    "unread buys": [worker(buys={"lag": 5}, missed_buyers=99)],
    "buys at another worker": [worker(missed_buyers=30), worker(name="b", last_buy=NOW)],
    "a backlog that moves": [worker({"lag": 10**6})],
    "a rebalance": [worker({"owned": False}, unready_seconds=5)],
    "a restart on the same port": [worker(at=NOW - 1, stalled_seconds=99), worker()],
    "a swap": [worker(model="v1"), worker(name="b", model="v2", serving_since=NOW - 5000)],
    "a loss of yesterday": [gap(DAY, 5)],
    "less than a factor of two": [worker(**days(carts=6, buyers=3))],
    "too few visits to tell": [worker(**days(carts=4, buyers=0, hours=1))],
    "a version with no event mix": [worker(**days(carts=0) | {"kind_shares": {}})],
    "an export that is due": [worker(**EXPORTS, missed_buyers=300, last_buy=NOW - 6 * HOUR)],
    "exports that a stopped worker saw": [
        worker(name="b", stopped=True, **EXPORTS, last_buy=NOW - 6 * HOUR),
        worker(time=NOW, missed_buyers=300),
    ],
}


@pytest.mark.parametrize("problem", UNWELL)
def test_a_failure_is_named_and_nothing_else_is_blamed(problem):
    assert found(*UNWELL[problem]).startswith(problem)
    assert len(verdict(*UNWELL[problem]).problems) == 1


@pytest.mark.parametrize("case", WELL)
def test_what_only_looks_like_a_failure_is_none(case):
    assert not found(*WELL[case])


@pytest.mark.parametrize(
    ("seen", "note"),
    [
        (gap(HOUR, None), "Some are gone."),
        (worker(HELD | {"stuck_seconds": 5}), "An open transaction has held clicks/0 for 5 s"),
        (worker(**EXPORTS), "wait 7.5 hours"),
    ],
)
def test_what_may_be_harmless_is_a_note(seen, note):
    assert not found(seen) and note in verdict(seen).notes[0]


def test_the_runbook_has_a_row_for_every_code():
    runbook = (Path(__file__).parents[3] / "docs" / "runbook.md").read_text()
    assert [code for code in get_args(ProblemCode) if f"| `{code}` |" not in runbook] == []


def test_a_retrainer_may_fail_once_and_be_refused_but_not_go_on_failing_or_stop():
    assert not found(worker(), latest=Round(NOW, "failed", "Full.", None, 1, HOUR))
    assert not found(worker(), latest=Round(NOW - 99 * HOUR, "refused", "Worse."))
    assert "retrainer_failing" in found(worker(), latest=Round(NOW, "failed", "Full.", None, 2))
    stopped = Round(NOW - 4 * HOUR, "skipped", "", every=HOUR)
    assert "retrainer_stopped" in found(worker(), latest=stopped)


def test_a_standstill_lasts_only_while_events_keep_coming():
    standstill = Standstill()
    standstill.tick(START, accepted=1, read=1)
    for second in range(101):
        standstill.tick(START + second, accepted=1, read=2)
    assert standstill.seconds == 0
    standstill.tick(START + 101, accepted=1, read=3)
    assert standstill.seconds == 101
    standstill.tick(START + 102, accepted=2, read=4)
    assert standstill.seconds == 0
    for second in range(5):
        standstill.tick(START + 102, accepted=3 + second, read=5 + second)
    assert standstill.seconds == 4


def test_clicks_are_missed_by_their_usual_share_of_the_records():
    clicking = Clicking()
    clicking.add(1000, 9000)
    clicking.add(0, 500)
    assert clicking.missed_clicks == pytest.approx(50, rel=0.01)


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
