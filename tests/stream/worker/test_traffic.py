"""A shop's own producers, through an independent client."""

import json
import time
import uuid

import confluent_kafka as rdkafka
import msgspec
import pytest
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.commands import until
from tests.stream.outcomes import assert_equal_to_batch, await_messages, published
from tests.stream.worker.test_worker import start_worker
from willbuy.demo.broker import LocalBroker
from willbuy.ingest.files.reader import read_log
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND, format_instant
from willbuy.storage.registry import Registry


def now():
    return int(time.time() * 1000)


class Shop:
    def __init__(self, settings, clicks=3, buys=2):
        self.settings, self.config = settings, {"bootstrap.servers": settings.brokers}
        self.admin, self.producer = AdminClient(self.config), rdkafka.Producer(self.config)
        counts = {"clicks": clicks, "buys": buys}
        topics = [NewTopic(settings.topic(name), count) for name, count in counts.items()]
        for created in self.admin.create_topics(topics).values():
            created.result()

    def send(self, topic, session, ts, item="a", producer=None, **options):
        value = json.dumps({"session": session, "ts": ts, "item": item})
        producer = self.producer if producer is None else producer
        producer.produce(self.settings.topic(topic), value, **{"key": session} | options)

    def flush(self):
        assert self.producer.flush(30) == 0


def test_a_backlog_from_careless_producers_gives_the_batch_s_predictions(
    willbuy, settings, trained
):
    """No key or a user's, each codec, aborted transactions, repeats, and partitions that differ."""
    shop, log = Shop(settings), read_log([trained.data], settings)
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    rows = [row for frame in log.frames() for row in frame.iter_rows(named=True)]
    for number, codec in enumerate(codecs):
        options = {"compression.type": codec, "transactional.id": uuid.uuid4().hex}
        (producer := rdkafka.Producer(shop.config | options)).init_transactions()
        producer.begin_transaction()
        shop.send("clicks", "aborted", log.first, producer=producer)
        producer.flush()
        producer.abort_transaction()
        producer.begin_transaction()
        for at, row in enumerate(rows[len(rows) * number // 4 : len(rows) * (number + 1) // 4]):
            topic = settings.topic("buys" if row["kind"] == BUY else "clicks")
            value = json.dumps({name: row[name] for name in ("session", "ts", "item", "category")})
            for _ in range(1 + (at % 50 == 0)):
                producer.produce(topic, value, key=[None, f"user {at % 7}", row["session"]][at % 3])
        producer.commit_transaction()
    shop.send("buys", "moves time past the last visit", log.last + 2 * HOUR)
    shop.flush()

    worker = start_worker(willbuy)
    assert_equal_to_batch(settings, trained.data)
    assert not published(settings, "rejects")

    # Kafka's usual tools see that the group has no lag.
    group = rdkafka.Consumer(shop.config | {"group.id": settings.topic("willbuy")})
    partitions = [rdkafka.TopicPartition(settings.topic("clicks"), number) for number in range(3)]
    ends = [group.get_watermark_offsets(partition)[1] for partition in partitions]
    until(lambda: [each.offset for each in group.committed(partitions)] == ends)
    assert worker.stop() == 0


@pytest.fixture
def brisk(settings, trained_shop, willbuy):
    """A model whose visits end after four seconds."""
    willbuy.settings = settings = msgspec.structs.replace(settings, timeout="4s")
    outcome = retrain(settings, [trained_shop.data], until=trained_shop.split)
    Registry(settings).promote(outcome.version)  # Such visits tell too little to pass the gate.
    return settings


def test_a_quiet_live_shop_with_odd_events(willbuy, brisk):
    shop, worker = Shop(brisk), start_worker(willbuy)
    began = now()
    shop.send("buys", "early buy", began + 500, "b")
    shop.send("buys", "no click", began)
    shop.flush()
    for session, after, item in [("early buy", 0, "b"), ("jumbled", 300, "b"), ("jumbled", 0, "a")]:
        shop.send("clicks", session, began + after, item)
    shop.send("clicks", "jumbled", began, "a")
    shop.send("clicks", "late buy", began)
    shop.send("clicks", "future", began + 6 * MINUTE)
    shop.producer.produce(brisk.topic("clicks"), b"\xff{")
    shop.producer.produce(brisk.topic("clicks"), None)
    shop.flush()
    found = {each["session"]: each for each in await_messages(brisk, 3)}
    assert {name: (each["clicks"], each["bought"]) for name, each in found.items()} == {
        "early buy": (1, ["b"]),
        "jumbled": (2, []),
        "late buy": (1, []),
    }
    assert found["jumbled"]["id"] == f"jumbled@{began}"
    assert found["jumbled"]["ended_at"] == format_instant(began + 300 + 4 * SECOND)
    live = {each["session"]: each["clicks"] for each in published(brisk, "scores")}
    assert live == {"early buy": 1, "jumbled": 2, "late buy": 1}

    # The producer was out for a while. Its backlog is not late, and its visits stay whole.
    time.sleep(4)
    shop.send("buys", "late buy", began + 5 * SECOND)
    shop.send("clicks", "past", began - DAY)
    for after in range(2, 10):
        shop.send("clicks", "backlog", began + after * SECOND)
    shop.flush()
    [backlog] = [each for each in await_messages(brisk, 4) if each["session"] not in found]
    assert (backlog["session"], backlog["clicks"]) == ("backlog", 8)

    rejects = await_messages(brisk, 4, "rejects")
    values = {each["reason"]: each["value"] for each in rejects}
    assert json.loads(values["late"]) == {"session": "past", "ts": began - DAY, "item": "a"}
    assert len(rejects) == 4 and "future" in values
    assert any(each.get("value_base64") == "/3s=" for each in rejects)
    assert worker.stop() == 0


def test_a_bot_is_one_visit_and_holds_nobody_up(willbuy, settings, trained):
    shop, began = Shop(settings), now() - DAY
    for at in range(100_000):
        shop.send("clicks", "bot", began + at, f"{at:0400}" if at < 4000 else uuid.uuid4().hex * 4)
        if at % 20 == 0:
            shop.send("buys", "bot", began + at, f"{at:0400}")
        shop.producer.poll(0)
    shop.flush()
    shop.send("clicks", "visitor", began + 100_000)
    shop.send("buys", "later", began + 2 * HOUR)
    shop.flush()
    start_worker(willbuy)
    found = await_messages(settings, 2)
    sizes = {each["session"]: (each["clicks"], len(each["bought"])) for each in found}
    assert sizes == {"bot": (100_000, 200), "visitor": (1, 0)}


def test_what_cannot_work_stops_with_a_remedy_that_works(willbuy, settings, trained):
    shop, began = Shop(settings), now() - DAY
    worker = start_worker(willbuy)
    assert "Stop them first" in willbuy("reset", code=1).stderr
    other_home = str(willbuy.folder / "other")
    assert "another home" in willbuy("worker", "--port", 0, code=1, home=other_home).stderr
    assert worker.stop() == 0

    shop.send("clicks", "lost", began, partition=0)
    shop.send("clicks", "kept", began, partition=0)
    shop.flush()
    clicks = settings.topic("clicks")
    for deleted in shop.admin.delete_records([rdkafka.TopicPartition(clicks, 0, 1)]).values():
        deleted.result()
    said = willbuy("worker", "--port", 0, code=1).stderr
    assert "deleted before they were read" in said and "willbuy reset" in said

    willbuy("reset")
    shop.send("buys", "later", began + 2 * HOUR)
    shop.flush()
    worker = start_worker(willbuy)
    assert [each["session"] for each in await_messages(settings, 1)] == ["kept"]

    shop.admin.create_partitions([NewPartitions(clicks, 5)])[clicks].result()
    assert worker.wait(60) == 1
    assert "had 3 partitions" in worker.output and "willbuy reset" in worker.output


def test_a_worker_that_makes_no_progress_exits(willbuy, tmp_path):
    with LocalBroker(tmp_path / "kafka") as broker:
        worker = start_worker(willbuy, brokers=broker.address, patience="4s")
        time.sleep(6)
        assert worker.poll() is None, "an idle worker is not stuck"
    assert worker.wait(60) == 1 and "no progress for 4s" in worker.output
