"""A shop's own producers, through an independent client."""

import json
import time
import uuid

import confluent_kafka as rdkafka

from tests.commands import until
from tests.stream.outcomes import archived_totals, assert_equal_to_batch, await_messages, published
from tests.stream.shop import Shop, now
from tests.stream.worker.test_worker import start_worker
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND, format_instant
from willbuy.storage.history import History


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
    shop.end_visits(log.last)

    worker = start_worker(willbuy)
    assert_equal_to_batch(settings, trained.data)
    assert not published(settings, "rejects")

    # Kafka's usual tools see that the group has no lag.
    group = rdkafka.Consumer(shop.config | {"group.id": settings.topic("willbuy")})
    partitions = [rdkafka.TopicPartition(settings.topic("clicks"), number) for number in range(3)]
    ends = [group.get_watermark_offsets(partition)[1] for partition in partitions]
    until(lambda: [each.offset for each in group.committed(partitions)] == ends)
    assert worker.stop() == 0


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
    found = {each["session"]: each for each in await_messages(brisk, 4)}
    assert {name: (each["clicks"], each["bought"]) for name, each in found.items()} == {
        "early buy": (1, ["b"]),
        "jumbled": (2, []),
        "late buy": (1, []),
        "future": (1, []),
    }
    assert found["jumbled"]["id"] == f"jumbled@{began}"
    assert found["jumbled"]["ended_at"] == format_instant(began + 300 + 4 * SECOND)
    live = {each["session"]: each["clicks"] for each in published(brisk, "scores")}
    assert live == {"early buy": 1, "jumbled": 2, "late buy": 1, "future": 1}

    # The producer was out for a while. Its backlog stays whole, and a repeat counts no more.
    time.sleep(4)
    shop.send("buys", "late buy", began + 5 * SECOND)
    shop.send("clicks", "jumbled", began, "a")
    shop.send("clicks", "past", began - 2 * DAY)
    for after in range(2, 10):
        shop.send("clicks", "backlog", began + after * SECOND)
    shop.flush()
    [backlog] = [each for each in await_messages(brisk, 5) if each["session"] not in found]
    assert (backlog["session"], backlog["clicks"]) == ("backlog", 8)

    rejects = published(brisk, "rejects")
    assert [each.get("value_base64") for each in rejects if each["reason"] == "json"] == ["/3s="]
    assert worker.stop() == 0
    totals = archived_totals(brisk)
    assert (totals.corrected, totals.repeated, totals.backfilled) == (1, 2, 1)
    assert History(brisk).index.parts[-1].source.startswith("backfill")


def test_a_bot_is_one_visit_and_holds_nobody_up(willbuy, settings, trained):
    shop, began = Shop(settings), now() - DAY
    for at in range(100_000):
        shop.send("clicks", "bot", began + at, f"{at:0400}" if at < 4000 else uuid.uuid4().hex * 4)
        if at % 20 == 0:
            shop.send("buys", "bot", began + at, f"{at:0400}")
        shop.producer.poll(0)
    shop.flush()
    shop.send("clicks", "visitor", began + 100_000)
    shop.end_visits(began + HOUR)
    start_worker(willbuy)
    found = await_messages(settings, 2)
    sizes = {each["session"]: (each["clicks"], len(each["bought"])) for each in found}
    assert sizes == {"bot": (100_000, 200), "visitor": (1, 0)}
