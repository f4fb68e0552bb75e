"""Sum up a worker every second, and put that in the home for the others to see."""

import asyncio
import heapq
import logging
import socket
import time
import uuid
from collections import deque
from operator import attrgetter

import msgspec
import numpy as np
from aiokafka import TopicPartition

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.times import MIN_TIME, SECOND, wall_clock
from willbuy.stream.kafka.topic_state import offsets_in
from willbuy.stream.monitoring.live_quality import Quality
from willbuy.stream.monitoring.overview import HEARTBEAT, RECENT, SHOWN
from willbuy.stream.monitoring.summaries import Lead, Partition, Second, Summaries, Summary
from willbuy.stream.web.scoring import explain
from willbuy.stream.worker.state import WorkerState
from willbuy.stream.worker.worker import Worker

log = logging.getLogger(__name__)

_RUNNERS_UP = 100  # kept in view, for when the likeliest buy or leave
_CLICKS_SHOWN = 4


class Reporter:
    def __init__(self, worker: Worker, url: str, port: int) -> None:
        self._worker, self._url, self._name = worker, url, f"{socket.gethostname()}:{port}"
        self._id = uuid.uuid4().hex
        self.summaries = Summaries(worker.settings, worker.manifest.id)
        self._seconds: deque[Second] = deque()
        self._counted = (0, 0)
        self._unready_seconds = 0
        self._last_offsets: dict[int, int] = {}  # by source
        self._stuck_seconds: dict[int, int] = {}
        self._watched: Array = np.empty(0, np.int64)
        self._open_sessions, self._open_watched = 0, b""
        self._likeliest: list[Lead] = []
        self._offsets: deque[int] = deque(maxlen=3)  # at the latest looks
        self._seen: object = None
        self._written: Summary | None = None
        self._written_at, self._can_write = 0.0, True

    async def look(self) -> None:
        """Find the likeliest buyers. It waits for the stream, so `beat` runs apart from it."""
        processor, activity = self._worker.processor, self._worker.activity
        # Once more after the last block: the visits that it ends are taken out a moment later.
        self._offsets.append(processor.offset)
        if len(self._offsets) < 3 or self._offsets[0] != processor.offset:
            await processor.access.ask(self._count_open)
        version = self._worker.version
        state = (self._open_watched, activity.events, version and version.name)
        if state != self._seen:
            self._seen, sessions = state, np.union1d(self._watched, activity.take_leads())
            await processor.access.ask(lambda state: self._rank(state, sessions))

    async def beat(self) -> None:
        self._count_second()
        summary = self.summary()
        has_news = not self._written or _timeless(summary) != _timeless(self._written)
        if has_news or time.monotonic() - self._written_at > HEARTBEAT / SECOND:
            await self._write(summary)

    async def sign_off(self) -> None:
        self._count_second()
        summary = self.summary()
        summary.stopped = True
        await self._write(summary)

    def summary(self) -> Summary:
        worker = self._worker
        activity, version, clock = worker.activity, worker.version, worker.processor.watermark
        partitions, buying = self._partitions(), activity.buying
        times = [source.time for source in clock.sources if source.is_open]
        return Summary(
            name=self._name,
            url=self._url,
            unready_seconds=None if worker.is_ready else self._unready_seconds,
            # An idle worker's flickers between 0 and 1, which is no news.
            stalled_seconds=worker.watchdog.stalled_seconds
            if worker.watchdog.stalled_seconds > 1
            else 0,
            model=version.name if version else None,
            model_created=version.manifest.created if version else None,
            refusal=worker.models.refusal,
            events=activity.events,
            predictions=activity.predictions,
            ignored=activity.ignored,
            rejects=dict(activity.rejects),
            seconds=list(self._seconds),
            partitions=partitions,
            time=clock.time if clock.time > MIN_TIME else None,
            holds_time=partitions[times.index(min(times))].name,
            open_sessions=self._open_sessions,
            last_buy=buying.last if buying.last > MIN_TIME else None,
            last_prediction=activity.last_prediction,
            clicks_since_buy=buying.clicks_since,
            missed_buyers=buying.missed_buyers,
            quality=Quality.merged([activity.quality]),  # a copy, for the thread that writes it
            likeliest=self._likeliest,
            left=heapq.nlargest(SHOWN, activity.left, key=attrgetter("probability")),
        )

    def _count_open(self, state: WorkerState) -> None:
        sessions = state.timeline.sessions
        self._open_sessions = len(sessions)
        self._open_watched = sessions.held(self._watched).tobytes()

    def _rank(self, state: WorkerState, sessions: Array) -> None:
        likeliest = []
        if (version := state.served.version) and len(sessions):
            visits = state.open_visits(sessions)
            visits = visits[visits.spans["stop"] == visits.spans["split"]]  # with no buy yet
            if len(visits):
                probability = version.model.score_open(state.features(visits)).probability
                visits = visits[np.argsort(-probability)[:_RUNNERS_UP]]
                likeliest = _leads(state, visits[:SHOWN])
            sessions = visits.spans["session"]
        self._likeliest, self._watched = likeliest, sessions[:_RUNNERS_UP].copy()

    def _partitions(self) -> list[Partition]:
        worker, found = self._worker, []
        for number, source in enumerate(worker.processor.watermark.sources):
            if source.is_open:
                partition = TopicPartition(source.topic, source.partition)
                offsets = offsets_in(worker.inputs.states, partition)
                found.append(
                    Partition(
                        name=f"{source.topic}/{source.partition}",
                        is_buys=source.topic != worker.settings.topic("clicks"),
                        owned=worker.is_ready and partition in worker.partitions,
                        lag=max(offsets.end - source.offset, 0) if offsets else 0,
                        replaying=source.replaying,
                        stuck_seconds=self._stuck_seconds.get(number, 0),
                    )
                )
        return found

    def _count_second(self) -> None:
        activity, processor = self._worker.activity, self._worker.processor
        self._unready_seconds = 0 if self._worker.is_ready else self._unready_seconds + 1
        partitions = self._partitions()
        sources = [each for each in enumerate(processor.watermark.sources) if each[1].is_open]
        for (at, source), partition in zip(sources, partitions, strict=True):
            waits = self._last_offsets.get(at) == source.offset and (
                partition.lag or source.replaying
            )
            self._stuck_seconds[at] = self._stuck_seconds.get(at, 0) + 1 if waits else 0
            self._last_offsets[at] = source.offset

        now, before = wall_clock(), self._counted
        self._counted = events, rejects = activity.events, activity.rejects.total()
        lag = sum(each.lag for each in partitions if each.owned)
        if lag or self._counted != before:
            self._seconds.append(Second(now, events - before[0], rejects - before[1], lag))
        while self._seconds and self._seconds[0].at < now - RECENT:
            self._seconds.popleft()

    async def _write(self, summary: Summary) -> None:
        try:
            if not self._written:
                await asyncio.to_thread(self.summaries.prune)
            await asyncio.to_thread(self.summaries.write, self._id, summary)
        except OSError as error:  # The stream matters more than its dashboard.
            if self._can_write:
                log.error("The dashboard and `willbuy status` miss this worker: %s", error)
            self._can_write = False
        else:
            self._written, self._written_at, self._can_write = summary, time.monotonic(), True


def _timeless(summary: Summary) -> Summary:
    """In a quiet shop the wall clock moves event time on, which is no news."""
    return msgspec.structs.replace(summary, time=None, holds_time="")


def _leads(state: WorkerState, visits: Visits) -> list[Lead]:
    return [
        Lead(
            **msgspec.structs.asdict(score),
            clicked=visits.events[max(start, stop - _CLICKS_SHOWN) : stop].texts("item"),
        )
        for score, (start, stop) in zip(
            explain(state, visits), visits.spans[["start", "split"]].tolist(), strict=True
        )
    ]
