"""Sum up a worker every second, and put that in the home for the others to see."""

import asyncio
import logging
import socket
import time
import uuid
from collections import deque
from operator import sub

from msgspec.structs import replace

from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.times import MIN_TIME, SECOND
from willbuy.stream.monitoring.hourly import Hourly
from willbuy.stream.monitoring.live_quality import Quality
from willbuy.stream.monitoring.progress import PartitionWatch, Standstill
from willbuy.stream.monitoring.summaries import (
    HEARTBEAT,
    MIN_RECORDS,
    RECENT,
    Partition,
    Replay,
    Second,
    Summaries,
    Summary,
)
from willbuy.stream.worker.worker import Worker

logger = logging.getLogger(__name__)


class Reporter:
    def __init__(self, worker: Worker, url: str, port: int) -> None:
        self._worker, self._url, self._name = worker, url, f"{socket.gethostname()}:{port}"
        self._id = uuid.uuid4().hex
        self._summaries = Summaries(worker.settings, worker.manifest.id)
        self._seconds: list[Second] = []
        self._counted = (0, 0, 0)
        self._unready_seconds = 0
        self._partition_watch = PartitionWatch(worker.settings.topic("clicks"))
        self._standstill = Standstill()
        self._serving = worker.version, worker.clock()  # and since when
        self._probed: object = None
        self._unanswered = worker.inputs.states  # Each answer of Kafka's replaces this.
        self._open_sessions = 0
        self._last_record: int | None = None
        self._offsets: deque[int] = deque(maxlen=3)  # at the latest looks
        self._written: Summary | None = None
        self._written_at = 0.0
        self._write_failure: str | None = None

    async def count_open_visits(self) -> None:
        """This waits for the stream, so `beat` runs apart from it."""
        processor = self._worker.processor
        # Once more after the last block: the visits that it ends are taken out a moment later.
        self._offsets.append(processor.offset)
        if len(self._offsets) < 3 or self._offsets[0] != processor.offset:
            self._open_sessions = await processor.access.ask(lambda s: len(s.timeline.sessions))

    async def probe_kafka(self) -> None:
        """Ask Kafka if the worker has stopped asking, as it does while a write of its waits."""
        inputs = self._worker.inputs
        if inputs.states is self._probed:
            await inputs.look()
        self._probed = inputs.states

    def others(self) -> list[Summary]:
        return self._summaries.read(without=self._id)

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
        activity, version, inputs = worker.activity, worker.version, worker.inputs
        watermark, stalled = worker.processor.watermark, worker.watchdog.stalled_seconds
        partitions, buying = self._partitions(), activity.buying
        times = [source.time for source in watermark.sources if source.is_open]
        missing = tuple(each for each in inputs.topics if each not in inputs.states)
        return Summary(
            name=self._name,
            url=self._url,
            at=worker.clock(),
            unready_seconds=None if worker.is_ready else self._unready_seconds,
            stalled_seconds=stalled if stalled > 1 else 0,  # An idle worker's flickers up to 1.
            unreachable_seconds=int(inputs.unreachable_seconds),
            standstill_seconds=self._standstill.seconds,
            waiting_for=activity.waiting_for,
            clock_ahead=worker.outbox.publisher.clock_ahead,
            archive_failure=worker.archiver.failure,
            write_failure=self._write_failure,
            missing_topics=missing if inputs.states is not self._unanswered else (),
            timeout=watermark.timeout,
            has_holdout=worker.settings.holdout_share > 0,
            model=version.name if version else None,
            model_created=version.manifest.created if version else None,
            serving_since=self._serving[1] if version is self._serving[0] else worker.clock(),
            kind_shares=version.manifest.notes.get("kind_shares", {}) if version else {},
            refusal=worker.models.refusal,
            events=activity.events,
            predictions=activity.predictions,
            in_sample=activity.in_sample,
            unlabelled=activity.unlabelled,
            ignored_types=dict(activity.ignored_types),
            emptied=dict(activity.emptied),
            totals=worker.processor.totals,
            rejects=dict(activity.rejects),
            seconds=list(self._seconds),
            partitions=partitions,
            time=watermark.time if watermark.time > MIN_TIME else None,
            replay=_replay(watermark),
            last_record=self._last_record,
            holds_time=partitions[times.index(min(times))].name,
            open_sessions=self._open_sessions,
            last_buy=buying.last if buying.last > MIN_TIME else None,
            last_prediction=activity.last_prediction,
            clicks_since_buy=buying.clicks_since,
            missed_buyers=buying.missed_buyers,
            records_since_click=activity.clicking.records_since,
            missed_clicks=activity.clicking.missed_clicks,
            hourly=Hourly.merged([activity.hourly]),  # copies, for the thread that writes them
            quality=Quality.merged([activity.quality]),
        )

    def _partitions(self) -> list[Partition]:
        worker = self._worker
        owned = worker.partitions if worker.is_ready else ()
        watermark = worker.processor.watermark
        return self._partition_watch.partitions(watermark, worker.inputs.states, owned)

    def _count_second(self) -> None:
        worker = self._worker
        activity, watermark, now = worker.activity, worker.processor.watermark, worker.clock()
        self._unready_seconds = 0 if worker.is_ready else self._unready_seconds + 1
        if not (worker.inputs.failure or activity.waiting_for):
            self._partition_watch.tick(watermark, worker.inputs.states)
        accepted = worker.processor.totals.accepted
        self._standstill.tick(watermark.time, accepted, activity.browsing_events)
        if worker.version is not self._serving[0]:
            self._serving = worker.version, now

        counted = activity.events, activity.rejects.total(), activity.records
        events, rejects, records = map(sub, counted, self._counted)
        self._counted, lag = counted, sum(each.lag for each in self._partitions() if each.owned)
        self._last_record = now if records else self._last_record
        if events or rejects or records or lag:
            self._seconds.append(Second(now, events, rejects, lag, records))
        self._forget_seconds(now)

    def _forget_seconds(self, now: int) -> None:
        kept, records = [], 0
        for second in reversed(self._seconds):
            is_needed = second.records and records < MIN_RECORDS
            if second.at <= now and (is_needed or now - second.at < RECENT):  # Clocks are set back.
                kept.append(second)
                records += second.records
        self._seconds = kept[::-1]

    async def _write(self, summary: Summary) -> None:
        try:
            if not self._written:
                await asyncio.to_thread(self._summaries.prune)
            await asyncio.to_thread(
                self._summaries.write, self._id, replace(summary, write_failure=None)
            )
        except OSError as error:  # The stream matters more than its dashboard.
            if not self._write_failure:
                logger.error("The dashboard and `willbuy status` miss this worker: %s", error)
            self._write_failure = str(error)
        else:
            self._written, self._written_at, self._write_failure = summary, time.monotonic(), None


def _timeless(summary: Summary) -> Summary:
    """In a quiet shop the wall clock moves event time on, which is no news."""
    return replace(summary, at=0, time=None, holds_time="")


def _replay(watermark: Watermark) -> Replay | None:
    sources = [each for each in watermark.sources if each.is_open]
    if any(each.replaying for each in sources):
        return "running"
    return "finished" if watermark.marks and not any(e.ends_unmarked for e in sources) else None
