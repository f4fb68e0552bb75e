"""A real shop whose orders reach Kafka in an export every 6 hours."""

import asyncio
import json

import numpy as np
import polars as pl
import pytest

from tests.stream.outcomes import await_messages, predicted
from tests.stream.worker.test_traffic import Shop
from tests.stream.worker.test_worker import start_worker
from willbuy.ingest.files.reader import read_log
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.events import BUY, KINDS
from willbuy.schemas.times import HOUR, parse_instant
from willbuy.stream.audience import read_audience

START, EVERY = parse_instant("2020-10-01"), 6 * HOUR


def send(shop, topic, events):
    for row in events.iter_rows(named=True):
        shop.producer.produce(shop.settings.topic(topic), json.dumps(row), row["session"])
    shop.flush()


def buyers_among(rows, buys, now):
    """Give the listed visitors who in truth have ordered since their visit's last click."""
    listed = rows.select(
        "user", since=pl.col("ended_at").str.to_datetime(time_zone="UTC").dt.epoch("ms") - HOUR
    )
    return (
        listed.join(buys, "user").filter(pl.col("ts").is_between("since", now))["user"].n_unique()
    )


@pytest.mark.soak
def test_probabilities_hold_and_nobody_is_listed_before_their_order_could_have_come(
    willbuy, settings, real_data, tmp_path
):
    data = real_data / "electronics" / "events.csv"
    retrain(settings, [data], until=START)
    types = {kind.code: kind.name for kind in KINDS}
    events = pl.concat(read_log([data], settings).frames()).filter(pl.col("ts") >= START)
    events = events.select(
        "session",
        "user",
        "ts",
        "item",
        "category",
        "price",
        type=pl.col("kind").replace_strict(types),
    )
    events.write_ndjson(tmp_path / "on-time.jsonl")
    on_time = predicted(settings, tmp_path / "on-time.jsonl")
    ends = np.array([parse_instant(each["ended_at"]) for each in on_time.values()])
    buys, clicks = events.filter(type=types[BUY]), events.filter(pl.col("type") != types[BUY])

    shop, sizes, wrong = Shop(settings, clicks=1, buys=1), [], []
    start_worker(willbuy)
    for export in range(START + EVERY, events["ts"].max(), EVERY):
        is_due = pl.col("ts").is_between(export - EVERY, export, "left")
        send(shop, "clicks", clicks.filter(is_due))
        messages = await_messages(settings, (ends < clicks.filter(is_due)["ts"].max()).sum())
        before = asyncio.run(read_audience(settings))
        send(shop, "buys", buys.filter(is_due))
        after = asyncio.run(read_audience(settings))
        assert before.waiting > after.waiting and len(after.rows) > after.waiting
        sizes.append(len(after.rows))
        wrong += [buyers_among(each.rows, buys, export) for each in (before, after)]

    late = {each["id"]: each["probability"] for each in messages}
    ratio = sum(late.values()) / sum(on_time[visit]["probability"] for visit in late)
    print(f"{len(late):,} visits, at {ratio:.3f} times the probability with orders on time.")
    print(f"{len(wrong)} lists; rows after each export: {sizes}; buyers among them: {wrong}")
    assert 0.9 < ratio < 1.1
    assert not any(wrong)
