"""The verdict on real workers, with a shop's own producers."""

import json
import socket
import time

import confluent_kafka as rdkafka
import msgspec
import polars as pl
import pytest
from confluent_kafka.admin import AdminClient

from tests.commands import until
from tests.stream.web.shop import Site, now
from willbuy.ingest.files.reader import read_log
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.events import BUY, CART, KINDS
from willbuy.schemas.times import DAY, HOUR, parse_instant


class Feed:
    """A plain producer, which waits until the worker has taken in what it sent."""

    def __init__(self, settings, site):
        self.settings, self.site = settings, site
        self.producer = rdkafka.Producer({"bootstrap.servers": settings.brokers})

    def send(self, topic, records):
        for record in records:
            self.producer.produce(self.settings.topic(topic), json.dumps(record))
        assert self.producer.flush(30) == 0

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

    options = {"bootstrap.servers": settings.brokers, "transactional.id": settings.topic_prefix}
    (careless := rdkafka.Producer(options)).init_transactions()
    careless.begin_transaction()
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
    admin = AdminClient({"bootstrap.servers": settings.brokers})
    admin.delete_topics([buys := settings.topic("buys")])[buys].result()
    until(lambda: site.problems() == {"topic_missing", "many_rejects"})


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
