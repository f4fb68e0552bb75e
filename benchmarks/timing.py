"""Time a process that drains filled topics, from outside."""

import asyncio
import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from aiokafka import TopicPartition

from willbuy.schemas.settings import Settings
from willbuy.stream.kafka import consumer
from willbuy.stream.tail import tail
from willbuy.stream.topics import Topic, ensure_topics

_STALL_SECONDS = 300


@dataclass(frozen=True)
class Run:
    events_a_second: float
    events_a_cpu_second: float
    peak_megabytes: float


async def time_drain(
    command: list[str], settings: Settings, signs: str, events: int, ids: set[str], log: Path
) -> Run:
    """Time from the first record on topic `signs` until `predictions` holds exactly these ids.

    It watches only the topics' ends meanwhile, so as to leave the cores to the process.
    """
    output, signs = settings.topic("predictions"), settings.topic(signs)
    await ensure_topics(settings, {output: Topic(settings.partitions)})
    outputs = [TopicPartition(output, number) for number in range(settings.partitions)]
    with log.open("wb") as file:
        process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT)
    peak = 0

    async def until_holding(partitions: list[TopicPartition], size: int) -> tuple[float, float]:
        nonlocal peak
        reader.assign(partitions)
        reader.pause(*partitions)
        held, moved = 0, time.monotonic()
        while (ends := sum((await reader.end_offsets(partitions)).values())) < size:
            held, moved = ends, time.monotonic() if ends > held else moved
            check_running(moved)
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.02)
        return time.perf_counter(), sum(process.cpu_times()[:4])

    def check_running(moved: float) -> None:
        if process.poll() is not None or time.monotonic() > moved + _STALL_SECONDS:
            raise SystemExit(f"{' '.join(command)} stopped short:\n{log.read_text()[-4000:]}")

    try:
        async with consumer(settings) as reader:
            launched = time.monotonic()
            while signs not in await reader.topics():
                check_running(launched)
                await asyncio.sleep(0.02)
            first = outputs if signs == output else [TopicPartition(signs, 0)]
            start, cpu_start = await until_holding(first, 1)
            stop, cpu_stop = await until_holding(outputs, len(ids))
    finally:
        _end(process)
    batches = tail(settings, "predictions", follow=False)
    found = {json.loads(message)["id"] async for batch in batches for message in batch}
    if found != ids:
        raise SystemExit(
            f"{' '.join(command)}: {len(ids - found)} ids missing, {len(found - ids)} unexpected."
        )
    return Run(events / (stop - start), events / (cpu_stop - cpu_start), peak / 1e6)


def _end(process: psutil.Popen) -> None:
    if process.poll() is None:
        process.terminate()
        try:
            process.wait(30)
        except psutil.TimeoutExpired:
            process.kill()
