"""Time a process that drains filled topics, from outside."""

import asyncio
import gc
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from aiokafka import TopicPartition
from msgspec.structs import asdict

from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.ingest.files.reader import Log
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME
from willbuy.stream.kafka.clients import consumer
from willbuy.stream.kafka.tail import tail
from willbuy.stream.kafka.topics import Topic, ensure_topics

WILLBUY = [sys.executable, "-m", "willbuy"]
_STALL_SECONDS = 300


@dataclass(frozen=True)
class Run:
    events_a_second: float
    events_a_cpu_second: float
    peak_megabytes: float
    last_to_second_tenth: float  # the rates in these tenths of the predictions


def willbuy(settings: Settings, *arguments: object) -> list[str]:
    """Give a command line with these settings."""
    values, defaults = asdict(settings), asdict(Settings())
    changed = {name: value for name, value in values.items() if value != defaults[name]}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in changed.items()]
    return [*WILLBUY, *map(str, arguments), *flags]


def visit_ids(log: Log, timeout: int, start: int = MIN_TIME, stop: int = MAX_TIME) -> set[str]:
    ids = set()
    for finished in finish_all(log.chunks(), Sessions(timeout)):
        last = finished.visits.spans["last"]
        visits = finished.visits[(start <= last) & (last < stop)]
        ids.update(map("{}@{}".format, visits.sessions(), visits.spans["first"].tolist()))
    return ids


async def time_drain(
    command: list[str],
    settings: Settings,
    signs: str,
    events: int,
    ids: set[str],
    log: Path,
    copies: int = 1,
) -> Run:
    """Time from the first record on topic `signs` until `predictions` holds exactly these ids.

    It watches only the topics' ends meanwhile, so as to leave the cores to the process.
    """
    output, signs = settings.topic("predictions"), settings.topic(signs)
    await ensure_topics(settings, {output: Topic(settings.partitions)})
    outputs = [TopicPartition(output, number) for number in range(settings.partitions)]
    with log.open("wb") as file:
        processes = [
            psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT) for _ in range(copies)
        ]
    peak = 0

    async def until_holding(partitions: list[TopicPartition], size: int) -> tuple[float, float]:
        nonlocal peak
        reader.assign(partitions)
        reader.pause(*partitions)
        held, moved = 0, time.monotonic()
        while (ends := sum((await reader.end_offsets(partitions)).values())) < size:
            held, moved = ends, time.monotonic() if ends > held else moved
            check_running(moved)
            peak = max(peak, *(each.memory_info().rss for each in processes))
            await asyncio.sleep(0.02)
        return time.perf_counter(), sum(sum(each.cpu_times()[:4]) for each in processes)

    def check_running(moved: float) -> None:
        has_ended = any(each.poll() is not None for each in processes)
        if has_ended or time.monotonic() > moved + _STALL_SECONDS:
            raise SystemExit(f"{' '.join(command)} stopped short:\n{log.read_text()[-4000:]}")

    try:
        async with consumer(settings) as reader:
            launched = time.monotonic()
            while signs not in await reader.topics():
                check_running(launched)
                await asyncio.sleep(0.02)
            first = outputs if signs == output else [TopicPartition(signs, 0)]
            start, cpu_start = await until_holding(first, 1)
            tenths = [await until_holding(outputs, len(ids) * n // 10) for n in (1, 2, 9, 10)]
    finally:
        for process in processes:
            _end(process)
    gc.freeze()  # Each collection would walk the millions of ids.
    batches = tail(settings, "predictions", follow=False)
    found = {json.loads(message)["id"] async for batch in batches for message in batch}
    if found != ids:
        raise SystemExit(
            f"{' '.join(command)}: {len(ids - found)} ids missing, {len(found - ids)} unexpected."
        )
    (one, _), (two, _), (nine, _), (stop, cpu_stop) = tenths
    rates = events / (stop - start), events / (cpu_stop - cpu_start)
    return Run(*rates, peak / 1e6, (two - one) / (stop - nine))


def _end(process: psutil.Popen) -> None:
    if process.poll() is None:
        process.terminate()
        try:
            process.wait(30)
        except psutil.TimeoutExpired:
            process.kill()
