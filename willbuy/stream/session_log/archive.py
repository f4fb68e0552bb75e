"""Move a stream's finished visits from its session log into the history."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from willbuy.engine.sessions.open_sessions import Finished
from willbuy.engine.sessions.timeline import Block, Timeline
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME
from willbuy.storage.history import History
from willbuy.storage.history_reader import Part
from willbuy.stream.kafka.clients import admin, consumer
from willbuy.stream.session_log.manifest import AFRESH, LOG, StreamManifest, read_manifest
from willbuy.stream.session_log.reader import committed, log_reader
from willbuy.stream.worker.recovery import archived, cursor_of

_QUIET_SECONDS = 3


def archive(settings: Settings, until: int = MAX_TIME) -> Part | None:
    """Archive the visits that the workers are done with, if their last click is before `until`.

    Give the history's new part, or None if there was nothing new. The log then forgets them.
    """
    with asyncio.Runner() as runner:
        if not (manifest := runner.run(read_manifest(settings))):
            return None
        manifest.check(settings)
        limit = runner.run(_delivered(settings, manifest))
        with History(settings) as history:
            timeline = archived(manifest, history)
            steps = _finished(settings, timeline, limit, until + settings.timeout_ms)

            def finished() -> Iterator[Finished]:
                while step := runner.run(_next(steps)):
                    yield step

            source = f"topic {settings.topic('clicks')}"
            part = history.archive(finished(), manifest.id, source, cursor_of(manifest, timeline))
            history.commit()
        runner.run(_trim(settings, timeline.offset))
    return part


async def _next(steps: AsyncIterator[Finished]) -> Finished | None:
    return await anext(steps, None)


async def _delivered(settings: Settings, manifest: StreamManifest) -> int:
    """Give the log offset that all shards have passed, once workers have read what is there."""
    async with admin(settings) as client, consumer(settings) as reader:
        reader.assign(manifest.sources)
        ends = await reader.end_offsets(manifest.sources)
        quiet, goal = 0, None
        awaited: list[int] = []
        while True:
            offsets, shards = await committed(client, settings, manifest)
            pairs = zip(offsets, manifest.sources, strict=True)
            behind = [offset for offset, source in pairs if offset < ends[source]]
            if goal is None and not behind:
                goal = max(shards).offset
            # Only what is still awaited counts as progress: live traffic moves the rest for ever.
            before, awaited = awaited, behind or [min(shards).offset]
            quiet = quiet + 1 if awaited == before else 0
            if (goal is not None and min(shards).offset >= goal) or quiet > _QUIET_SECONDS * 5:
                return min(shards).offset
            await asyncio.sleep(0.2)


async def _finished(
    settings: Settings, timeline: Timeline, limit: int, until: int
) -> AsyncIterator[Finished]:
    async with log_reader(settings) as reader:
        reader.seek(timeline.offset)
        limit = min(limit, (await reader.bounds())[1])
        while timeline.offset < limit and timeline.clock.time < until:
            try:
                records = await reader.read(60_000)
            except OffsetOutOfRangeError:
                raise WillbuyError(
                    "The session log begins later than the history ends. Restore the home from "
                    f"a newer backup. {AFRESH}"
                ) from None
            if not records:
                raise WillbuyError(f"Kafka at {settings.brokers} stopped answering. Try again.")
            for offset, data in records:
                if offset < limit and timeline.clock.time < until:
                    for result in timeline.take(offset, Block.decode(data)):
                        if isinstance(result, Finished):
                            yield result
            yield timeline.finish(until)
    yield timeline.finish(until)


async def _trim(settings: Settings, offset: int) -> None:
    async with admin(settings) as client:
        with suppress(KafkaError):  # Without the right to, the log only takes more room.
            log = TopicPartition(settings.topic(LOG), 0)
            await client.delete_records({log: RecordsToDelete(offset)})
