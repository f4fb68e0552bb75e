"""Time each command at YOOCHOOSE's size, and the bounds on a worker's memory and recovery.

python -m benchmarks.scale [--sessions N] [--steps retrain predict ...] [--folder KEPT]
"""

import argparse
import asyncio
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
from msgspec.structs import replace

from benchmarks.timing import time_drain, visit_ids, willbuy
from willbuy.demo.broker import LocalBroker
from willbuy.demo.generate import generate
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, MINUTE
from willbuy.stream.kafka.clients import admin, producer
from willbuy.stream.kafka.sending import batches_of, send_all
from willbuy.stream.session_log.manifest import LOG_TOPIC, read_manifest
from willbuy.stream.session_log.reader import committed

STEPS = ["small", "retrain", "predict", "stream", "open", "paper"]


def timed(what: str, command: list[str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{what} failed.")
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{what}: {seconds:.2f} s, {cpu:.1f} CPU s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)
    return seconds


def shop(folder: Path, sessions: int, seed: int = 0, **options: int) -> Path:
    if not (path := folder / f"shop-{sessions}-{seed}").exists():
        generate(path, sessions, seed, **options)
    return path


def small(settings: Settings, folder: Path) -> None:
    """Time the commands where starting up is most of it. The first round fills the caches."""
    for _ in range(2):
        timed("--help", willbuy(Settings(), "--help"))
        timed("retrain, 5,000 sessions", willbuy(settings, "retrain", shop(folder, 5000)))
        arguments = ["predict", shop(folder, 1000, 1), "--out", folder / "small.jsonl"]
        timed("predict, 1,000 sessions", willbuy(settings, *arguments))


def started(settings: Settings) -> psutil.Popen:
    """Start a worker, and wait until it has its partitions."""
    command = willbuy(settings, "worker", "--no-live", "--port=0")
    worker = psutil.Popen(command, stderr=subprocess.PIPE)
    if not any(b"Ready" in line for line in worker.stderr):
        raise SystemExit("The worker stopped.")
    return worker


async def send_and_await(settings: Settings, sessions: list[str], ts: list[int]) -> None:
    """Send clicks, and wait until the workers have committed them."""
    manifest, topic = await read_manifest(settings), settings.topic("clicks")
    async with admin(settings) as client, producer(settings) as writer:
        goal = sum((await committed(client, settings, manifest))[0][: manifest.shards]) + len(ts)
        values = [
            b'{"session":"%s","ts":%d,"item":"%d"}' % (session.encode(), at, at % 50_000)
            for session, at in zip(sessions, ts, strict=True)
        ]
        partitions = np.arange(len(ts)) % manifest.shards
        await send_all(writer, batches_of(writer, topic, values, values, partitions))
        while sum((await committed(client, settings, manifest))[0][: manifest.shards]) < goal:
            await asyncio.sleep(0.1)


def back_at_work(what: str, settings: Settings, ts: int) -> psutil.Popen:
    start, worker = time.perf_counter(), started(settings)
    asyncio.run(send_and_await(settings, ["probe"], [ts]))
    print(f"{what}: at work after {time.perf_counter() - start:.1f} s", flush=True)
    return worker


def stream(settings: Settings, data: Path, folder: Path) -> None:
    """Replay the very files that the model knows, so that each visit is matched with its twin."""
    # First, since a child's peak memory is never counted as less than its parent's size.
    seconds = timed("replay", willbuy(settings, "replay", data))
    log = read_log([data], settings)
    size, after, ids = log.size, log.last + DAY, visit_ids(log, settings.timeout_ms)
    del log
    print(f"replay: {size:,} events, {size / seconds:,.0f} a second", flush=True)
    command = willbuy(settings, "worker", "--no-live", "--port=0")
    print(asyncio.run(time_drain(command, settings, LOG_TOPIC, size, ids, folder / "worker.log")))
    back_at_work("A stopped worker", settings, after).kill()
    back_at_work("A killed worker", settings, after).terminate()
    empty = replace(settings, state=str(folder / "empty"))
    back_at_work("A new worker with an empty disk", empty, after).terminate()
    shutil.rmtree(empty.state)


def open_sessions(settings: Settings) -> None:
    """A million sessions of three or four clicks, all inside one timeout."""
    worker, clicks = started(settings), 3_600_000
    time.sleep(2)
    sessions = (np.arange(clicks) // 3.6).astype(int).astype(str).tolist()
    start = int(time.time() * 1000) - DAY
    ts = (start + np.arange(clicks) * 30 * MINUTE // clicks).tolist()
    asyncio.run(send_and_await(settings, sessions, ts))
    time.sleep(5)
    before = worker.io_counters().write_bytes
    asyncio.run(send_and_await(settings, sessions[:1000], [ts[-1]] * 1000))
    time.sleep(5)
    written = worker.io_counters().write_bytes - before
    status = Path(f"/proc/{worker.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1e6
    worker.terminate()
    print(f"A million open sessions: {peak:.2f} GB at the peak")
    print(f"1,000 more clicks: {written / 1e6:.2f} MB written, of {before / 1e6:.0f} MB so far")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=9_249_729)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--folder", type=Path, help="keeps the shops and the model between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, LocalBroker(Path(scratch)) as broker:
        folder, sessions, steps = options.folder or Path(scratch), options.sessions, options.steps
        prefix = uuid.uuid4().hex[:8]
        settings = Settings(home=str(folder / "home"), brokers=broker.address, topic_prefix=prefix)
        if "small" in steps:
            small(replace(settings, home=f"{scratch}/small"), folder)
        if "retrain" in steps:
            shutil.rmtree(settings.home, ignore_errors=True)
            timed("retrain", willbuy(settings, "retrain", shop(folder, sessions)))
        if "predict" in steps:
            # As with the challenge's test file, its sessions lie between the training ones.
            test = shop(folder, sessions // 4, 1, days=int(np.clip(sessions // 5000, 14, 183)))
            arguments = ["predict", test / "clicks.dat", "--out", folder / "solution.dat"]
            timed("predict", willbuy(settings, *arguments))
        if "stream" in steps:
            stream(settings, shop(folder, sessions), folder)
        if "open" in steps:
            open_sessions(replace(settings, home=f"{scratch}/open", topic_prefix="open-"))
        if "paper" in steps:
            arguments = ["retrain", shop(folder, sessions // 10), "--recipe=paper"]
            timed("paper", willbuy(replace(settings, home=f"{scratch}/paper"), *arguments))


if __name__ == "__main__":
    main()
