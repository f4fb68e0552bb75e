"""Move a stream's finished visits from its session log into the history."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from willbuy.engine.sessions.events import NO_EVENTS, Events
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.engine.sessions.timeline import Timeline
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME
from willbuy.storage.history import History
from willbuy.storage.history_reader import Part
from willbuy.stream.kafka.clients import admin, retrying
from willbuy.stream.kafka.topic_state import topic_states
from willbuy.stream.session_log.cursor import cursor_of, rejoin, saved_cursor, timeline_of
from willbuy.stream.session_log.manifest import AFRESH, LOG_TOPIC, StreamManifest, read_manifest
from willbuy.stream.session_log.positions import group_offsets, open_positions
from willbuy.stream.session_log.reader import LogReader, log_reader

_QUIET_SECONDS = 3


def archive(settings: Settings, until: int = MAX_TIME) -> Part | None:
    """Archive the visits that the workers are done with, if their last click is before `until`.

    Give the history's new part, or None if there was nothing new. The log then forgets them.
    """
    with _archiving(settings) as job:
        if not job:
            return None
        limit = job.runner.run(_delivered(settings, job.manifest, job.admin))
        with History(settings) as history:
            return job.move(history, limit, until + settings.timeout_ms)[0]


def archive_up_to(settings: Settings, offset: int) -> None:
    """Archive up to an offset that all shards have passed. Raise HistoryBusy rather than wait."""
    with _archiving(settings) as job, History(settings, waits=False) as history:
        if job:
            job.move(history, offset)


def archive_all(settings: Settings) -> int:
    """Archive all that the log holds, open visits too, and count the visits."""
    with _archiving(settings) as job, History(settings) as history:
        if not job:
            return 0
        before = len(history.past())
        timeline = job.move(history, MAX_TIME)[1]
        history.add([timeline.sessions.finish(MAX_TIME)], f"{job.source}, still open")
        history.commit()
        return len(history.past()) - before


@dataclass(frozen=True, slots=True)
class _Archiving:
    settings: Settings
    manifest: StreamManifest
    runner: asyncio.Runner
    admin: AIOKafkaAdminClient
    reader: LogReader

    @property
    def source(self) -> str:
        return f"topic {self.settings.topic('clicks')}"

    def move(
        self, history: History, limit: int, until: int = MAX_TIME
    ) -> tuple[Part | None, Timeline]:
        """Apply the log from the cursor up to offset `limit` or the watermark `until`."""
        self.runner.run(rejoin(self.manifest, history, self.reader))
        timeline = timeline_of(self.manifest, saved_cursor(self.manifest, history))
        backfill = [NO_EVENTS]
        steps = self._finished(timeline, limit, until, backfill)

        async def next_step() -> Finished | None:
            return await anext(steps, None)

        finished = iter(lambda: self.runner.run(next_step()), None)
        part = history.archive(
            finished, self.manifest.id, self.source, cursor_of(self.manifest, timeline)
        )
        history.backfill(Events.concat(backfill), f"backfill of {self.source}")
        history.commit()
        self.runner.run(self._trim(timeline.offset))
        return part, timeline

    async def _finished(
        self, timeline: Timeline, limit: int, until: int, backfill: list[Events]
    ) -> AsyncIterator[Finished]:
        self.reader.seek(timeline.offset)
        limit = min(limit, (await self.reader.bounds()).end)
        while timeline.offset < limit and timeline.watermark.time < until:
            try:
                blocks = await self.reader.read(60_000)
            except OffsetOutOfRangeError:
                raise WillbuyError(
                    "The session log begins later than the history ends. Restore the home from "
                    f"a newer backup. {AFRESH}"
                ) from None
            if not blocks:
                raise WillbuyError(
                    f"Kafka at {self.settings.brokers} stopped answering. Try again."
                )
            for offset, data in blocks:
                if offset < limit and timeline.watermark.time < until:
                    for result in timeline.apply(offset, data):
                        if isinstance(result, Finished):
                            yield result
                        elif len(result.backfill):
                            backfill.append(result.backfill.pack())
            yield timeline.finish(until)
        yield timeline.finish(until)

    async def _trim(self, offset: int) -> None:
        """Keep the last block, by whose checksum the cursor knows its log."""
        log = TopicPartition(self.settings.topic(LOG_TOPIC), 0)
        kept = RecordsToDelete(max(offset - 1, 0))
        with suppress(KafkaError):  # Without the right to delete, the log only takes more room.
            await retrying(lambda: self.admin.delete_records({log: kept}))


@contextmanager
def _archiving(settings: Settings) -> Iterator[_Archiving | None]:
    """Give None if no worker has ever run."""
    with asyncio.Runner() as runner:
        if not (manifest := runner.run(read_manifest(settings))):
            yield None
            return
        manifest.check(settings)
        clients = AsyncExitStack()
        try:
            client = runner.run(clients.enter_async_context(admin(settings)))
            reader = runner.run(clients.enter_async_context(log_reader(settings, client)))
            yield _Archiving(settings, manifest, runner, client, reader)
        except KafkaError as error:
            raise WillbuyError(
                f"Kafka at {settings.brokers} failed: {error!r}. Try again."
            ) from error
        finally:
            runner.run(clients.aclose())


async def _delivered(
    settings: Settings, manifest: StreamManifest, client: AIOKafkaAdminClient
) -> int:
    """Give the log offset that all shards have passed, once workers have read what is there."""
    states = await retrying(lambda: topic_states(client, list(manifest.starts)))
    ends = {
        TopicPartition(topic, number): offsets.stable
        for topic, state in states.items()
        for number, offsets in enumerate(state.partitions)
        if offsets and offsets.stable > offsets.start
    }
    async with open_positions(settings, manifest, client) as positions:
        quiet, goal = 0, None
        awaited: list[int] = []
        while True:
            commits = await group_offsets(client, settings, list(ends)) if ends else {}
            shards = await positions.read()
            behind = [commits[each][0] for each, end in ends.items() if commits[each][0] < end]
            if goal is None and not behind:
                goal = max(shards).offset
            # Only what is still awaited counts as progress: live traffic moves the rest for ever.
            before, awaited = awaited, behind or [min(shards).offset]
            quiet = quiet + 1 if awaited == before else 0
            if (goal is not None and min(shards).offset >= goal) or quiet > _QUIET_SECONDS * 5:
                return min(shards).offset
            await asyncio.sleep(0.2)
