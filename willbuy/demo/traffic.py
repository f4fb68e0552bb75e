"""Keep the demo's shop running: send events as they happen, as a shop's own collector would."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from itertools import count

import polars as pl

from willbuy.ingest.files.reader import Log
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import wall_clock
from willbuy.stream.kafka.clients import producer
from willbuy.stream.kafka.sending import batches_of, partitions_of, send_all
from willbuy.stream.replay.encoding import by_topic, encode

_TICK_SECONDS = 0.25


async def send_live(
    settings: Settings, frames: Iterable[pl.DataFrame], on_tick: Callable[[], None]
) -> None:
    """Send each event of these TABLEs, which are in time order, once its time has come."""
    async with producer(settings) as client:
        for frame in frames:
            while len(frame):
                due = frame["ts"].search_sorted(wall_clock(), "right")
                for name, events in by_topic(frame[:due], settings).items():
                    if keys := events["session"].cast(pl.Binary).to_list():
                        partitions = partitions_of(keys, settings.partitions)
                        topic, values = settings.topic(name), encode(events, name)
                        await send_all(client, batches_of(client, topic, keys, values, partitions))
                frame = frame[due:]
                on_tick()
                await asyncio.sleep(_TICK_SECONDS)


def repeated(log: Log, since: int, start: int) -> Iterator[pl.DataFrame]:
    """Give a log's events from `since` on over and over, beginning at `start`, under new ids."""
    ids, times = pl.col("session", "user"), pl.col("ts", "first_seen")
    for repeat, shift in enumerate(count(start - since, log.last - since + 1), 1):
        for frame in log.frames():
            yield frame.filter(pl.col("ts") >= since).with_columns(
                pl.when(ids != "").then(ids + f"-{repeat}").otherwise(ids),
                pl.when(times != 0).then(times + shift).otherwise(times),
            )
