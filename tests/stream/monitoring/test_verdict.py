"""The verdict on real workers, with a shop's own producers."""

import json
import shutil
import socket
import time

import msgspec
import polars as pl
import pytest

from tests.commands import until
from tests.stream.faults import sabotage
from tests.stream.shop import Shop, done, now
from tests.stream.web.shop import Site
from willbuy.ingest.files.reader import read_log
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.events import BUY, CART, KINDS
from willbuy.schemas.times import DAY, HOUR, parse_instant
from willbuy.storage.registry import Registry


class Feed:
    """A plain producer, which waits until the worker has taken in what it sent."""

    def __init__(self, settings, site):
        self.settings, self.site, self.shop = settings, site, Shop(settings, clicks=0, buys=0)

    def send(self, topic, records):
        for record in records:
            self.shop.producer.produce(self.settings.topic(topic), json.dumps(record))
        self.shop.flush()

    def events(self, frame, cart="cart"):
        names = {each.code: each.name for each in KINDS} | {CART: cart}
        frame = frame.select("session", "ts", "item", type=pl.col("kind").replace_strict(names))
        self.send("buys", frame.filter(type="buy").to_dicts())
        self.send("clicks", frame.filter(pl.col("type") != "buy").to_dicts())
        if reached := frame.filter(type="click")["ts"].max():
            until(lambda: (self.site.get("/overview")["time"] or 0) >= reached)

    def with_exports(self, frame, start, periods):
        """Send each 6 hours' clicks and then their orders. Give the problems before and after."""
        for since in range(start, start + periods * 6 * HOUR, 6 * HOUR):
            period = frame.filter(pl.col("ts").is_between(since, since + 6 * HOUR, "left"))
            self.events(period.filter(pl.col("kind") != BUY))
            before = self.site.problems()
            self.events(period.filter(kind=BUY))
            yield before | self.site.problems()


def events_in(path, settings):
    return pl.concat(read_log([path], settings).frames())


def codes(overview):
    return {each["code"] for each in overview["problems"]}


def test_each_fault_of_the_input_is_named_alike_everywhere(willbuy, settings):
    willbuy.settings = settings = msgspec.structs.replace(settings, patience="10s")
    site = Site(willbuy).ready()
    feed, began = Feed(settings, site), now() - 3 * DAY

    def click(number, **more):
        return {"session": "s", "ts": began + number, "item": "a"} | more

    feed.send("clicks", [{"type": "scroll\x1b"}] * 30)
    until(lambda: site.problems() == {"no_events"})

    feed.send("clicks", [click(1), click(1), click(2, price="free")])
    until(lambda: site.get("/overview")["time"] and not site.problems())

    careless = feed.shop.transaction()
    careless.produce(settings.topic("clicks"), json.dumps(click(3)), partition=1)
    careless.flush()
    until(lambda: site.problems() == {"open_transaction"} == codes(site.get("/overview")))
    said = willbuy("status", code=1).stdout
    assert f"({settings.topic('clicks')}/1): an open transaction" in said
    assert "30 scroll\\x1b" in said and "1 repeated" in said and "Emptied   1 price" in said
    careless.commit_transaction()
    until(lambda: not site.problems())

    def only_old_events_stop_the_watermark():
        feed.send("clicks", [click(-2 * DAY)])
        time.sleep(0.5)
        return site.problems() == {"watermark_stuck"}

    until(only_old_events_stop_the_watermark)
    assert site.get("/overview")["totals"]["backfilled"]

    feed.send("clicks", [{"session": "s", "ts": "noon", "item": "a"}] * 10)
    done(feed.shop.admin.delete_topics([settings.topic("buys")]))
    until(lambda: site.problems() == {"topic_missing", "many_rejects"})


@pytest.mark.soak
def test_orders_may_come_in_exports_but_not_stop(willbuy, settings, trained):
    site = Site(willbuy).ready()
    feed, frame = Feed(settings, site), events_in(trained.data, settings)
    _, *later = feed.with_exports(frame, trained.split, periods=5)
    assert later == [set()] * 4
    assert "Many orders come after" in site.get("/overview")["notes"][0]

    rest = pl.col("ts").is_between(trained.split + 30 * HOUR, trained.split + 3 * DAY)
    feed.events(frame.filter(rest, pl.col("kind") != BUY))
    until(lambda: site.problems() == {"buys_stopped"})


def test_status_does_not_wait_long_for_a_broker_that_says_nothing(willbuy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        said = willbuy("status", "--json", brokers=f"127.0.0.1:{silent.getsockname()[1]}", code=1)
    [problem] = json.loads(said.stdout)["problems"]
    assert problem["code"] == "kafka_unreachable" and "no answer in 5 s" in problem["cause"]


@pytest.mark.soak
def test_a_jump_of_the_machine_s_clock_confuses_nobody(willbuy, settings):
    site, jump = Site(willbuy, env=sabotage("clock")).ready(), willbuy.folder / "clock-jump"
    jump.touch()
    Feed(settings, site).send("clicks", [{"session": "s", "ts": now(), "item": "a"}])
    until(lambda: site.get("/overview")["events"])
    assert not site.problems()
    for env in (None, sabotage("clock")):  # from another machine, and from the worker's
        assert willbuy("status", env=env).stdout.endswith("All is well.\n")
    jump.unlink()
    site.worker.kill()
    until(lambda: willbuy.start("status").wait() == 1)
    assert "[no_worker]" in willbuy("status", code=1).stdout


@pytest.mark.soak
def test_a_clock_that_kafka_refuses_is_named(willbuy, settings):
    (willbuy.folder / "clock-jump").touch()
    site = Site(willbuy, env=sabotage("clock")).ready()
    until(lambda: site.problems() == {"clock_refused"})
    assert "[clock_refused]" in willbuy("status", code=1).stdout


@pytest.mark.soak
def test_lost_records_are_a_problem_and_a_topic_made_anew_is_a_note(willbuy, settings):
    shop = Shop(settings)
    assert Site(willbuy).ready().worker.stop() == 0
    shop.send("clicks", "lost", now(), partition=0)
    shop.flush()
    shop.expire("clicks", 0)
    site = Site(willbuy).ready()
    shop.create_anew("buys", 2)
    until(lambda: site.get("/overview")["notes"] and site.problems() == {"records_lost"})
    *_, note, problem = willbuy("status", code=1).stdout.splitlines()
    assert "was made anew" in note and "1 records of" in problem


@pytest.mark.soak
def test_an_archive_that_fails_is_named(willbuy, settings):
    site = Site(willbuy, env=sabotage("snapshots")).ready()
    (settings.home_path / "history.lock").unlink(missing_ok=True)
    (settings.home_path / "history.lock").mkdir()
    Feed(settings, site).send("clicks", [{"session": "s", "ts": now(), "item": "a"}])
    until(lambda: site.problems() == {"archive_failing"})
    assert "history.lock" in willbuy("status", code=1).stdout


@pytest.mark.soak
def test_workers_that_serve_different_versions_are_named(willbuy, settings, trained, tmp_path):
    one = Site(willbuy, patience="20s").ready()
    copy = tmp_path / "copy"  # of the home, which a promotion does not reach
    shutil.copytree(settings.home_path, copy, ignore=shutil.ignore_patterns("workers", "state"))
    (copy / "workers").symlink_to(settings.home_path / "workers")
    two = Site(willbuy, patience="20s", home=str(copy)).ready()
    Registry(settings).promote("v2")
    until(lambda: one.problems() == two.problems() == {"versions_differ"})
    Registry(settings).promote("v1")
    until(lambda: not one.problems())


OCTOBER = parse_instant("2020-10-01")


@pytest.fixture
def electronics(real_data, settings):
    retrain(settings, [path := real_data / "electronics" / "events.csv"], until=OCTOBER)
    return path


@pytest.mark.soak
def test_electronics_streamed_whole_raises_no_alarm_at_any_moment(willbuy, electronics):
    site, moments = Site(willbuy).ready(), {}
    replay = willbuy.start("replay", electronics, "--speed", 20_000)
    while replay.poll() is None or site.get("/overview")["open_sessions"]:
        seen = site.get("/overview")
        moments[(seen["time"] or 0) // HOUR] = seen["problems"]
        assert not seen["problems"]
        time.sleep(0.1)
    assert replay.returncode == 0 and len(moments) > 100
    assert willbuy("status").stdout.endswith("All is well.\n")


@pytest.mark.soak
def test_electronics_may_export_its_orders_but_not_rename_its_cart(willbuy, settings, electronics):
    site = Site(willbuy).ready()
    feed, frame = Feed(settings, site), events_in(electronics, settings)
    _, *later = feed.with_exports(frame, OCTOBER, periods=16)
    assert not any(later)

    day = frame.filter(pl.col("ts").is_between(OCTOBER + 4 * DAY, OCTOBER + 5 * DAY))
    feed.events(day, cart="basket_add")
    until(lambda: "event_mix_departs" in site.problems())
    said = willbuy("status", code=1).stdout
    assert "cart events are in" in said and "basket_add" in said
