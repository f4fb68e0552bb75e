"""Send a log to Kafka in time order.

Events and marks go out in transactions, under one id for each stream. So every partition's last
record is the same mark, which says where to resume, and a second replay shuts the first one out.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer
from aiokafka.errors import ProducerFenced

from willbuy.engine.sessions.events import TABLE
from willbuy.ingest.files.reader import Log
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME, SECOND
from willbuy.stream.kafka.clients import patience, producer
from willbuy.stream.kafka.sending import Batch, batches_of, partitions_of, send_all
from willbuy.stream.kafka.topics import Topic, ensure_topics
from willbuy.stream.replay.encoding import by_topic, check_readable, encode
from willbuy.stream.replay.marks import MARK_KEY, ReplayWatermark
from willbuy.stream.replay.period import period_filter
from willbuy.stream.replay.resuming import EventDigest, starting_mark

SLICE = 40_000
"""The most events between two marks."""

_NOTHING = TABLE.to_frame()
_TICK_SECONDS = 0.05
_COMMIT_SECONDS = 0.5  # A commit costs some 20 ms, so a replay that is behind makes few.


@dataclass(frozen=True, slots=True)
class Progress:
    sent: int  # with those of the interrupted replay that this one resumes
    total: int
    time: int  # the stream's


async def replay(
    settings: Settings,
    log: Log,
    *,
    speed: float = math.inf,
    start: int = MIN_TIME,
    stop: int = MAX_TIME,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Progress:
    """Send the visits with `start` <= last click < `stop`, `speed` times as fast as they happened.

    `on_progress` is called before the first event is sent, and after each commit.
    """
    names = [settings.topic("clicks"), settings.topic("buys")]
    keep = await asyncio.to_thread(period_filter, log.chunks(), settings.timeout_ms, start, stop)
    opening, end = await asyncio.to_thread(_survey, map(keep, log.frames()), settings)
    topics = await ensure_topics(settings, dict.fromkeys(names, Topic(settings.partitions)))
    # Once before taking the stream over, so that a refused replay does not stop a running one.
    await starting_mark(settings, topics, opening)
    async with producer(settings, transactional_id=f"{names[0]}.willbuy-replay") as client:
        mark = await starting_mark(settings, topics, opening)
        on_progress(Progress(mark.sent, end.sent, mark.time))
        slices = (
            _Slice(_batches(client, frame, after, settings, topics), after, urgent)
            for frame, after, urgent in _slices(map(keep, log.frames()), mark, end, speed, start)
        )
        try:
            await _send(
                client, slices, lambda at: on_progress(Progress(at.sent, end.sent, at.time))
            )
        except ProducerFenced:
            raise WillbuyError(
                f"Another replay has taken over {names[0]}, or this one was paused for too long. "
                "If no other is running, run this one again: it resumes."
            ) from None
    return Progress(end.sent, end.sent, end.time)


def _survey(
    frames: Iterable[pl.DataFrame], settings: Settings
) -> tuple[ReplayWatermark, ReplayWatermark]:
    """Give the marks that open and end a replay of these events."""
    digest, size, first, last = EventDigest(), 0, MAX_TIME, MIN_TIME
    for frame in filter(len, frames):
        check_readable(frame, settings)
        digest.update(frame)
        size, first, last = size + len(frame), min(first, frame["ts"][0]), frame["ts"][-1]
    if not size:
        raise WillbuyError("There is nothing to replay. Check --from and --until.")
    name = f"{size}-{first}-{last}-{digest.hexdigest()}"
    end = ReplayWatermark(time=last + settings.timeout_ms + 1, end=True, replay=name, sent=size)
    return ReplayWatermark(time=first, replay=name), end


def _slices(
    frames: Iterable[pl.DataFrame],
    opening: ReplayWatermark,
    end: ReplayWatermark,
    speed: float,
    start: int,
) -> Iterator[tuple[pl.DataFrame, ReplayWatermark, bool]]:
    """Give events as they fall due, in slices, each with its mark and whether to commit there."""
    yield _NOTHING, opening, True
    sent, skip, began = opening.sent, opening.sent, time.monotonic()
    origin = max(opening.time, start)  # Visits under way at `start` are caught up with at once.
    for frame in frames:
        frame, skip = frame[skip:], max(skip - len(frame), 0)
        while len(frame):
            elapsed = time.monotonic() - began + 1e-9
            now = origin + int(min(elapsed * speed * SECOND, MAX_TIME))
            times = frame["ts"][: SLICE + 1].to_numpy()
            size = int(np.searchsorted(times[:SLICE], now, "right"))
            sent += size
            reached = int(times[min(size, len(times) - 1)])
            early = reached > now
            yield (
                frame[:size],
                ReplayWatermark(time=min(now, reached), replay=end.replay, sent=sent),
                early,
            )
            frame = frame[size:]
            if early:
                time.sleep(_TICK_SECONDS)
    yield _NOTHING, end, True


@dataclass(frozen=True, slots=True)
class _Slice:
    batches: list[Batch]
    mark: ReplayWatermark
    commit: bool


def _batches(
    client: AIOKafkaProducer,
    frame: pl.DataFrame,
    mark: ReplayWatermark,
    settings: Settings,
    topics: Mapping[str, int],
) -> list[Batch]:
    """Give each topic its events, then the mark in every partition."""
    batches: list[Batch] = []
    for name, own in by_topic(frame, settings).items():
        topic = settings.topic(name)
        count = topics[topic]
        keys, values = own["session"].cast(pl.Binary).to_list(), encode(own, name)
        partitions = np.append(partitions_of(keys, count), np.arange(count))
        keys, values = keys + [MARK_KEY] * count, values + [mark.encode()] * count
        batches += batches_of(client, topic, keys, values, partitions)
    return batches


async def _send(
    client: AIOKafkaProducer,
    slices: Iterator[_Slice],
    on_commit: Callable[[ReplayWatermark], None],
) -> None:
    """Send each slice while a thread prepares the next."""
    loop, deadline = asyncio.get_running_loop(), None
    coming = loop.run_in_executor(None, next, slices, None)
    while piece := await coming:
        coming = loop.run_in_executor(None, next, slices, None)
        if deadline is None:
            await client.begin_transaction()
            deadline = loop.time() + _COMMIT_SECONDS
        await send_all(client, piece.batches)
        if piece.commit or loop.time() > deadline:
            async with patience("committing"):
                await client.commit_transaction()
            deadline = None
            on_commit(piece.mark)
