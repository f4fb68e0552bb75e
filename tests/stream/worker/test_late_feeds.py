"""Feeds that come late, stop, or are wrongly dated, from plain producers."""

import time

import pytest

from tests.commands import until
from tests.stream.faults import sabotage
from tests.stream.outcomes import (
    archived_totals,
    assert_equal_to_history,
    await_messages,
    published,
)
from tests.stream.shop import Shop, now
from tests.stream.worker.test_worker import start_worker
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND

TICKS = 4
"""Seconds in which a worker would take a silence for idleness, and move the watermark."""


def live_clicks(settings):
    return {each["session"]: each["clicks"] for each in published(settings, "scores")}


def test_a_feed_that_runs_65_minutes_behind_keeps_its_visits_open(willbuy, settings, trained):
    shop, visitors = Shop(settings), [f"visitor {number}" for number in range(20)]
    start_worker(willbuy)
    for clicks in (1, 2, 3):
        for visitor in visitors:
            shop.send("clicks", visitor, ts := now() - 65 * MINUTE, timestamp=ts)
        shop.flush()
        until(lambda: len(published(settings, "scores")) >= 20 * clicks)  # noqa: B023
        time.sleep(TICKS * (clicks < 3))
    assert live_clicks(settings) == dict.fromkeys(visitors, 3) and not published(settings)


def test_clicks_that_were_held_up_while_buys_flowed_make_whole_visits(willbuy, settings, trained):
    shop, began = Shop(settings), now() - DAY
    starts = {f"visitor {number}": began + number * 10 * SECOND for number in range(1, 1001)}
    start_worker(willbuy)
    shop.send("clicks", "before", began)
    for visitor in list(starts)[::10]:
        shop.send("buys", visitor, starts[visitor] + 3 * MINUTE)
    shop.flush()
    time.sleep(TICKS)
    for ts, visitor in sorted(
        (at + n * MINUTE, name) for name, at in starts.items() for n in range(3)
    ):
        shop.send("clicks", visitor, ts)
    shop.end_visits(began + 4 * HOUR)

    found = {each["session"]: each for each in await_messages(settings, 1001)}
    assert [found[visitor]["clicks"] for visitor in starts] == [3] * 1000
    assert [name for name in starts if found[name]["bought"]] == list(starts)[::10]
    assert not published(settings, "rejects")


@pytest.mark.soak
def test_wrong_clocks_at_clients_and_a_jump_of_the_machine_s_drop_nothing(willbuy, brisk):
    def visit(name, skew=0):
        for item in "ab":
            shop.send("clicks", name, now() + skew, item)
        shop.flush()

    shop, jump = Shop(brisk), willbuy.folder / "clock-jump"
    worker = start_worker(willbuy, env=sabotage("clock"))
    visit("right")
    await_messages(brisk, 1)
    visit("fast", 10 * MINUTE)
    visit("slow", -2 * HOUR)
    jump.touch()
    visit("in the jump")
    await_messages(brisk, 4)
    jump.unlink()
    visit("after it")

    messages = await_messages(brisk, 5)
    names = ["right", "fast", "slow", "in the jump", "after it"]
    assert {each["session"]: each["clicks"] for each in messages} == dict.fromkeys(names, 2)
    assert [each["session"] for each in messages if each.get("late")] == ["slow"]
    assert live_clicks(brisk).keys() == set(names) and not published(brisk, "rejects")
    assert worker.stop() == 0 and archived_totals(brisk).corrected == 2
    assert_equal_to_history(brisk, messages)


def test_a_worker_whose_clock_kafka_refuses_goes_on_and_says_so(willbuy, settings, trained):
    shop = Shop(settings)
    (willbuy.folder / "clock-jump").touch()
    worker = start_worker(willbuy, env=sabotage("clock"))
    shop.send("clicks", "visitor", now() - DAY)
    shop.end_visits(now() - DAY)
    assert len(await_messages(settings, 1)) == 1 and "Set its clock" in worker.output


def test_clicks_behind_another_producer_s_open_transaction_wait(willbuy, settings, trained):
    shop, began = Shop(settings), now() - DAY
    start_worker(willbuy)
    shop.send("clicks", "holder", began, producer=(other := shop.transaction()), partition=0)
    other.flush()
    shop.send("clicks", "behind", began + 1, partition=0)
    shop.send("clicks", "beside", began + 2, partition=1)
    shop.send("clicks", "later", began + 3 * HOUR, partition=1)
    shop.flush()
    until(lambda: "later" in live_clicks(settings))
    time.sleep(TICKS)
    assert not published(settings)
    other.commit_transaction()
    found = await_messages(settings, 3)
    assert {each["session"] for each in found} == {"holder", "behind", "beside"}
    assert not any(each.get("late") for each in found)


def test_one_wrong_date_in_a_backlog_makes_nothing_late(willbuy, settings, trained):
    shop, began = Shop(settings, clicks=1), now() - 30 * DAY
    for number in range(30_000):
        wrong = {100: 20 * DAY, 200: 400 * DAY}.get(number, 0)
        shop.send("clicks", str(number), began + number * 10 * SECOND + wrong)
    shop.end_visits(began + 4 * DAY)
    start_worker(willbuy)
    assert not any(each.get("late") for each in await_messages(settings, 29_998))


@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.soak
def test_live_traffic_after_an_interrupted_replay_gets_its_predictions(
    willbuy, settings, trained, resets
):
    worker = start_worker(willbuy, patience="16s")
    replay = willbuy.start("replay", trained.data, "--from", trained.since, "--speed", 30_000)
    await_messages(settings, 100)
    assert replay.stop() == 1
    if resets:
        assert worker.stop() == 0
        willbuy("reset")
        start_worker(willbuy)
    shop = Shop(settings, 0, 0)
    shop.send("clicks", "live", now() - 3 * HOUR)
    shop.end_visits(now() - 3 * HOUR)
    until(lambda: any(each["session"] == "live" for each in published(settings)), 180)
