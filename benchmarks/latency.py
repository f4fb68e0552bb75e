"""Time one worker from a click's sending to its score's receipt, and its HTTP calls.

python -m benchmarks.latency --rate 5000 --search

The traffic is a generated shop's sessions, packed closer, with event time running `--speed` times
as fast as the wall clock. So visits end, and are predicted and counted, as fast as they begin.
"""

import argparse
import asyncio
import gc
import http.client
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import uvloop
from aiokafka import TopicPartition

from willbuy.demo.broker import LocalBroker
from willbuy.demo.generate import generate
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.events import BUY
from willbuy.schemas.settings import Settings
from willbuy.storage.history_reader import Past
from willbuy.storage.registry import Registry
from willbuy.stream.kafka.clients import consumer, producer
from willbuy.stream.kafka.sending import batches_of, partitions_of, send_all

WILLBUY = [sys.executable, "-m", "willbuy"]
TARGET_MS = 50
TICK_SECONDS = 0.005
WARM_UP_SECONDS = 3  # of each trial, sent and checked but not timed
CALLS_A_SECOND = 100


@dataclass(frozen=True)
class HoldoutComparison:
    rate: float  # as sent
    clicks: int
    unscored: int
    models: list[str]
    p50_ms: float
    p99_ms: float
    worst_ms: float
    p50_of_way_back_ms: float  # from the score's making to its receipt

    def holds(self, rate: int) -> bool:
        return not self.unscored and self.p99_ms <= TARGET_MS and self.rate >= 0.98 * rate


class Traffic:
    """Gives stretch after stretch of events, each going on where the last ended."""

    def __init__(self, shop: pl.DataFrame, speed: int) -> None:
        self._time, self._speed, self._sessions = int(shop["ts"].max()), speed, 0
        self._random = np.random.default_rng(0)
        since_first = pl.col("ts") - pl.col("ts").min().over("session")
        columns = shop.with_columns(ts=since_first).group_by("session", maintain_order=True)
        self._shop = columns.agg("ts", "item", "category", "kind").drop("session")

    def take(self, rate: int, seconds: float) -> pl.DataFrame:
        size, mean = int(rate * seconds), self._shop["ts"].list.len().mean()
        count = int(2 * size / mean)  # twice as many over twice as long, to cut at `size`
        starts = self._time + self._random.integers(int(2000 * seconds * self._speed), size=count)
        drawn = self._shop[self._random.integers(len(self._shop), size=count)]
        drawn = drawn.with_row_index("session", self._sessions).with_columns(start=starts)
        events = drawn.explode("ts", "item", "category", "kind")
        events = events.with_columns(ts=pl.col("ts") + pl.col("start")).sort("ts").head(size)
        self._time, self._sessions = int(events["ts"].max()), self._sessions + count
        value = pl.struct("session", "ts", "item", "category").struct.json_encode()
        return events.with_columns(pl.col("session").cast(str)).with_columns(value=value)


async def exchange(
    settings: Settings, events: pl.DataFrame, rate: int, halfway: Callable[[], object]
) -> tuple[np.ndarray, pl.DataFrame]:
    """Send events at an even pace. Give when each was sent, and the scores with their receipt.

    Nothing is encoded or decoded meanwhile, so as to leave the cores to the worker.
    """
    sent, received, lanes = np.zeros(len(events)), [], []
    for name, is_buy in (("clicks", False), ("buys", True)):
        own = events.with_row_index().filter((pl.col("kind") == BUY) == is_buy)
        keys, values = (own[column].cast(pl.Binary).to_list() for column in ("session", "value"))
        partitions = partitions_of(keys, settings.partitions)
        lanes.append((settings.topic(name), own["index"].to_numpy(), keys, values, partitions))

    async def send(start: int, stop: int, topic: str, places: np.ndarray, *columns: list) -> None:
        if len(range(*(bounds := places.searchsorted([start, stop]).tolist()))):
            due = (column[slice(*bounds)] for column in columns)
            await send_all(writer, batches_of(writer, topic, *due))

    async def receive() -> None:
        while True:
            for records in (await reader.getmany(timeout_ms=100)).values():
                values = b"\n".join([record.value for record in records])
                received.append((time.time(), records[-1].timestamp / 1000, len(records), values))

    async with producer(settings) as writer, consumer(settings) as reader:
        scores = [TopicPartition(settings.topic("scores"), n) for n in range(settings.partitions)]
        reader.assign(scores)
        await reader.seek_to_end()
        receiving, done, began = asyncio.create_task(receive()), 0, time.monotonic()
        asyncio.get_running_loop().call_later(
            len(events) / rate / 2, asyncio.get_running_loop().run_in_executor, None, halfway
        )
        while done < len(events):
            now = time.monotonic()
            due = min(int((now - began) * rate) + 1, len(events))
            sent[done:due] = time.time()
            await asyncio.gather(*(send(done, due, *lane) for lane in lanes))
            done = due
            await asyncio.sleep(now + TICK_SECONDS - time.monotonic())
        while time.time() < max(sent[-1], received[-1][0] if received else 0) + 3:
            await asyncio.sleep(0.1)
        receiving.cancel()
    schema = {"session": pl.String, "ts": pl.Datetime("ms"), "model": pl.String}
    times, made, sizes, values = zip(*received, strict=True)
    frame = pl.read_ndjson(b"\n".join(values), schema=schema)
    frame = frame.with_columns(received=np.repeat(times, sizes), made=np.repeat(made, sizes))
    return sent, frame.with_columns(pl.col("ts").dt.epoch("ms"))


def run_trial(
    settings: Settings, events: pl.DataFrame, rate: int, halfway: Callable[[], object] = int
) -> HoldoutComparison:
    """A click is answered by its session's first score that is of that click or a later one."""
    gc.disable()
    sent, scores = uvloop.run(exchange(settings, events, rate, halfway))
    gc.enable()
    clicks = events.with_columns(sent=sent).filter(pl.col("kind") != BUY)
    answered = clicks.join_asof(
        scores.sort("ts", "received"),
        on="ts",
        by="session",
        strategy="forward",
        check_sortedness=False,
    )
    timed = answered.filter(pl.col("sent") > sent[0] + WARM_UP_SECONDS)
    waits = (1000 * (timed["received"] - timed["sent"])).fill_null(np.inf).to_numpy()
    trial = HoldoutComparison(
        float(len(events) / (sent[-1] - sent[0])),
        len(clicks),
        answered["received"].null_count(),
        scores["model"].unique(maintain_order=True).to_list(),
        *np.percentile(waits, [50, 99, 100], method="higher").tolist(),
        1000 * (timed["received"] - timed["made"]).median(),
    )
    say(f"At {rate:,} a second: {trial}")
    return trial


def call(port: int, requests: list[tuple[str, str, str | None]], pause: float) -> list[float]:
    """Make requests one after another, and give the milliseconds of those that got a score."""
    waits, began = [], time.monotonic()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        for number, request in enumerate(requests):
            time.sleep(max(began + number * pause - time.monotonic(), 0))
            start = time.perf_counter()
            link.request(*request[:2], request[2] and request[2].encode())
            response = link.getresponse()
            response.read()
            waits.append(1000 * (time.perf_counter() - start) if response.status == 200 else np.nan)
    return waits


def flood(port: int, body: str, seconds: float) -> float:
    """Post from 32 connections with no pause, and give the answers a second."""

    def post(_: int) -> int:
        count = 0
        while time.monotonic() < end:
            count += np.isfinite(call(port, [("POST", "/score", body)] * 10, 0)).sum()
        return int(count)

    began = time.monotonic()
    end = began + seconds
    with ThreadPoolExecutor(32) as threads:
        return sum(threads.map(post, range(32))) / (time.monotonic() - began)


def time_http(settings: Settings, traffic: Traffic, port: int, rate: int, seconds: int) -> dict:
    """From a process of its own, during the second half of a trial."""
    figures, calls = {}, int(CALLS_A_SECOND * seconds / 2)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as caller:
        caller.submit(say, "Timing HTTP").result()

        def beside(events: pl.DataFrame, *job: object) -> tuple[HoldoutComparison, object]:
            jobs = []
            trial = run_trial(settings, events, rate, lambda: jobs.append(caller.submit(*job)))
            return trial, jobs[0].result()

        events = traffic.take(rate, seconds)
        # Each session is asked for a second after one of its clicks.
        lately = events[np.linspace(len(events) // 2 - rate, len(events) - rate, calls, dtype=int)]
        body = '{"clicks":[' + ",".join(_clicks_of_a_visit(events)) + "]}"
        requests = [
            ("POST", "/score", body) if number % 2 else ("GET", f"/sessions/{session}", None)
            for number, session in enumerate(lately["session"])
        ]
        waits = np.array(beside(events, call, port, requests, 1 / CALLS_A_SECOND)[1])
        for name, own in (("GET /sessions/{id}", waits[::2]), ("POST /score", waits[1::2])):
            p50, p99 = np.nanpercentile(own, [50, 99])
            figures[name] = {"p50_ms": p50, "p99_ms": p99, "not_200": int(np.isnan(own).sum())}
        trial, answers = beside(traffic.take(rate, seconds), flood, port, body, seconds / 2)
    return figures | {"flood": {"answers_a_second": answers, "stream": vars(trial)}}


def _clicks_of_a_visit(events: pl.DataFrame) -> list[str]:
    clicks = events.filter(pl.col("kind") != BUY)
    return clicks.filter(pl.len().over("session") == 5).sort("session")["value"][:5].to_list()


def highest_rate(settings: Settings, traffic: Traffic, rate: int, seconds: int) -> int:
    """Double the rate until it fails, and then close in to a tenth."""
    good, bad = 0, None
    while rate >= 100 and (bad is None or bad > 1.1 * good):
        if run_trial(settings, traffic.take(rate, seconds), rate).holds(rate):
            good = rate
        else:
            bad = rate
        rate = 2 * good if bad is None else (good + bad) // 2
    return good


def start_worker(flags: list[str], log: Path) -> tuple[psutil.Popen, int, float]:
    """Give the process, its port, and the seconds that it took to be ready."""
    began = time.monotonic()
    with log.open("wb") as file:
        worker = psutil.Popen([*WILLBUY, "worker", "--port=0", *flags], stdout=file, stderr=file)
    while "Ready" not in (text := log.read_text()):
        if worker.poll() is not None:
            raise SystemExit(text)
        time.sleep(0.02)
    return worker, int(re.search(r"Dashboard: .*:(\d+)/", text)[1]), time.monotonic() - began


def idle_share(worker: psutil.Popen, seconds: int) -> float:
    time.sleep(5)
    before = sum(worker.cpu_times()[:2])
    time.sleep(seconds)
    return (sum(worker.cpu_times()[:2]) - before) / seconds


def prepare(settings: Settings, folder: Path, sessions: int) -> pl.DataFrame:
    """Train v1 on a generated shop, publish it again as v2, and give the shop's last events."""
    generate(folder, sessions)
    retrain = [*WILLBUY, "retrain", folder, "--home", settings.home]
    subprocess.run(retrain, check=True, stdout=sys.stderr)
    version = Registry(settings).load()
    known, past = version.manifest, Past(settings, version.manifest.parts)
    Registry(settings).publish(
        version.model, past, drops=known.drops, trained=known.trained, notes=known.notes
    )
    return pl.concat(read_log([folder], settings).frames()).tail(1_000_000)


def measure(options: argparse.Namespace, folder: Path) -> dict:
    with LocalBroker(folder / "kafka") as broker:
        settings = Settings(home=str(folder / "home"), brokers=broker.address)
        traffic = Traffic(prepare(settings, folder / "shop", options.sessions), options.speed)
        flags = [f"--home={settings.home}", f"--brokers={settings.brokers}"]
        rate, seconds, log = options.rate, options.seconds, folder / "worker.log"

        worker = start_worker(flags, log)[0]  # The first fills the kernels' cache, and warms Kafka.
        try:
            idle = {"with no visits": idle_share(worker, seconds)}
            run_trial(settings, traffic.take(rate, seconds), rate)
            worker.terminate()
            worker.wait()
            worker, port, ready = start_worker(flags, log)
            saved = _state_written(settings)
            trial = run_trial(
                settings,
                traffic.take(rate, 2 * seconds),
                rate,
                lambda: Registry(settings).promote("v2"),
            )
            if trial.unscored or trial.models != ["v1", "v2"] or _state_written(settings) == saved:
                raise SystemExit("The trial lacks scores, the swap or a checkpoint.")
            figures = {"seconds_to_ready": ready, "stream": vars(trial)}
            figures["http"] = time_http(settings, traffic, port, rate, seconds)
            idle["while open visits run out"] = idle_share(worker, seconds)
            figures["idle_share_of_a_core"] = idle
            if options.search:
                figures["highest_rate"] = highest_rate(settings, traffic, 2 * rate, seconds)
        finally:
            worker.kill()
    return figures


def _state_written(settings: Settings) -> int:
    """Give the size of RocksDB's write-ahead logs and tables."""
    files = (path for path in settings.home_path.rglob("*") if path.suffix in (".log", ".sst"))
    return sum(path.stat().st_size for path in files)


def say(text: str) -> None:
    print(text, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5000, help="events a second")
    parser.add_argument("--seconds", type=int, default=20, help="a trial; the main one is twice it")
    parser.add_argument("--sessions", type=int, default=500_000, help="to train on")
    parser.add_argument("--speed", type=int, default=360, help="lower keeps more sessions open")
    parser.add_argument("--search", action="store_true", help=f"for a p99 of {TARGET_MS} ms")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("WILLBUY_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="willbuy-bench-") as folder:
        print(json.dumps(measure(options, Path(folder)), indent=2))


if __name__ == "__main__":
    main()
