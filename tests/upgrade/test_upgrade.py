"""Go on with a stream that an earlier release has left, with visits open. See `record.py`."""

import asyncio
import base64
import json
import tarfile
from pathlib import Path

import polars as pl
import pytest
from aiokafka import TopicPartition

from tests.stream.outcomes import await_messages, predicted
from tests.stream.shop import Shop
from tests.stream.worker.test_worker import start_worker
from tests.upgrade.record import send
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.visits import cut
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.times import HOUR, format_instant
from willbuy.storage.history import History
from willbuy.stream.kafka.clients import consumer


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "stream.json").read_text())


async def commit(settings, commits):
    clicks = settings.topic("clicks")
    offsets = {TopicPartition(clicks, number): tuple(rest) for number, *rest in commits}
    async with consumer(settings, group_id=settings.topic("willbuy")) as group:
        group.assign(list(offsets))
        await group.commit(offsets)


def restore(settings, old, *, with_offsets):
    """Put the recorded topics on the test's broker, under its prefix, each record at its offset."""
    shop = Shop(settings, 0, 0)
    for name, partitions in old["topics"].items():
        shop.create(name, len(partitions))
        for number, records in enumerate(partitions):
            first = records[0][0] if records else 0
            for _, *pair in [[0, "", ""]] * first + records:
                key, value = map(base64.b64decode, pair)
                if name == "willbuy-stream":
                    for topic in ("clicks", "buys"):
                        value = value.replace(
                            f'"{topic}"'.encode(), f'"{settings.topic(topic)}"'.encode()
                        )
                shop.producer.produce(settings.topic(name), value, key, partition=number)
            shop.flush()
            shop.expire(name, number, first)
    if with_offsets:
        asyncio.run(commit(settings, old["commits"]))
    return shop


@pytest.mark.parametrize("kept", ["offsets", pytest.param("state", marks=pytest.mark.soak)])
def test_a_stream_goes_on_with_no_visit_lost_or_repeated(willbuy, settings, old, kept):
    """Either the group's offsets or the worker's state must tell what was published."""
    shop, data = restore(settings, old, with_offsets=kept == "offsets"), willbuy.folder / "shop"
    if kept == "state":
        state = settings.home_path / "state"
        (state / "worker-1").rename(state / f"{settings.topic_prefix}worker-1")
    events = pl.concat(read_log([data], settings).frames()).filter(pl.col("ts") >= old["start"])
    send(shop, events.filter(pl.col("ts") >= old["stopped"]))
    shop.end_visits(events["ts"].max())
    worker = start_worker(willbuy)

    visits = cut(Events.from_frame(events), HOUR).visits
    spans = dict(
        zip(
            map("{}@{}".format, visits.sessions(), visits.spans["first"]), visits.spans, strict=True
        )
    )
    messages = await_messages(settings, len(spans))
    assert sorted(each["id"] for each in messages) == sorted(spans)
    were_open = [
        e
        for e in messages
        if spans[e["id"]]["first"] < old["stopped"] < spans[e["id"]]["last"] + HOUR
    ]
    expected = predicted(settings, data, "v2", old["start"])
    assert len(were_open) == 6
    for each in were_open:
        assert each["clicks"] == expected[each["id"]]["clicks"]
        assert each["probability"] == pytest.approx(expected[each["id"]]["probability"], abs=0.02)

    assert worker.stop() == 0
    before = History(settings).index.parts[0].visits
    willbuy("reset")
    assert len(History(settings).past()) == before + len(spans) + 1


def test_its_versions_predict_as_well_as_they_did_and_its_history_trains(willbuy, old):
    willbuy(
        "predict",
        "shop",
        "--model",
        "v1",
        "--from",
        format_instant(old["start"]),
        "--out",
        "new.jsonl",
    )
    auc = json.loads(willbuy("evaluate", "new.jsonl", "shop", "--json").stdout)["auc"]
    assert auc == pytest.approx(old["auc"], abs=0.005)
    assert "v1 does not serve" in willbuy("models", "show", "v1").stdout
    assert "v3 is now the current model" in willbuy("retrain", "shop").stdout
    assert "v2" in willbuy("models", "rollback").stdout
