"""Let a released willbuy run a stream, and keep all that it stored for `test_upgrade.py`.

python -m tests.upgrade.record PATH/TO/ITS/bin/willbuy tests/upgrade/format-1.tar.xz
"""

import base64
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import confluent_kafka as rdkafka
import polars as pl

from tests.commands import Running, until
from tests.stream.shop import Shop
from tests.stream.topics import read
from willbuy.demo.broker import LocalBroker
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.events import BUY
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, MINUTE, format_instant

TOPICS = ("clicks", "buys", "predictions", "willbuy-log", "willbuy-stream")


def send(shop, events):
    for session, ts, item, category, kind in events[
        "session", "ts", "item", "category", "kind"
    ].rows():
        value = json.dumps({"session": session, "ts": ts, "item": item, "category": category})
        shop.producer.produce(
            shop.settings.topic("buys" if kind == BUY else "clicks"), value, session
        )
    shop.flush()


def record(program, folder):
    def willbuy(*arguments):
        command = [program, *map(str, arguments), "--home=home", f"--brokers={broker.address}"]
        return Running(command, folder / f"{arguments[0]}.log", cwd=folder)

    def run(*arguments):
        process = willbuy(*arguments)
        assert process.wait() == 0, process.output
        return process.output

    subprocess.run([program, "generate", "shop", "--sessions=5000"], cwd=folder, check=True)
    with LocalBroker(folder / "kafka") as broker:
        settings = Settings(brokers=broker.address)
        events = pl.concat(read_log([folder / "shop"], settings).frames())
        # Each lot ends before a pause, so that the seconds between the lots make nothing late.
        pauses = events["ts"].filter(events["ts"].diff() > 5 * MINUTE)
        start, archived, stopped = (
            pauses.filter(pauses > events["ts"][0] + days * DAY)[0] for days in (9.6, 10.6, 11.6)
        )
        since = format_instant(start)
        run("retrain", "shop", "--until", since)
        run("predict", "shop", "--from", since, "--out", "old.jsonl")
        auc = json.loads(run("evaluate", "old.jsonl", "shop", "--json").splitlines()[-1])["auc"]

        shop, worker = Shop(settings, 2, 1), willbuy("worker", "--port=0")
        for lot in [(start, archived), (archived, stopped)]:
            send(shop, events.filter(pl.col("ts").is_between(*lot, closed="left")))
            until(lambda: shop.lag() == 0)
            if lot[1] == archived:
                willbuy("retrain").wait()
                run("models", "promote", "v2")
                worker.wait_for("Serving model v2")
        assert worker.stop() == 0
        group = rdkafka.Consumer(shop.config | {"group.id": "willbuy"})
        commits = group.committed([rdkafka.TopicPartition("clicks", number) for number in (0, 1)])
        kafka = {
            name: [
                [
                    [r.offset, *(base64.b64encode(b or b"").decode() for b in (r.key, r.value))]
                    for r in records
                ]
                for records in read(settings, name)
            ]
            for name in TOPICS
        }
    facts = {"start": start, "stopped": stopped, "auc": auc, "topics": kafka}
    facts["commits"] = [[each.partition, each.offset, each.metadata] for each in commits]
    (folder / "stream.json").write_text(json.dumps(facts))
    # These name the machine, and nothing reads them.
    shutil.rmtree(folder / "home" / "workers")
    for path in (folder / "home" / "state").rglob("LOG*"):
        path.unlink()


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        record(sys.argv[1], Path(name))
        with tarfile.open(sys.argv[2], "w:xz") as archive:
            for kept in ("home", "shop", "stream.json"):
                archive.add(Path(name, kept), kept, filter=anonymous)
