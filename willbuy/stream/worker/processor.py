"""Apply the session log, and publish this worker's messages.

These are steps 2 to 5 of the commit protocol in docs/architecture.md.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto

import msgspec
from aiokafka.errors import OffsetOutOfRangeError

from willbuy.engine.sessions.timeline import Totals
from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.errors import WillbuyError
from willbuy.storage.version import Version
from willbuy.stream.session_log.positions import Position
from willbuy.stream.session_log.reader import Blocks, LogReader
from willbuy.stream.step_output import StepOutput
from willbuy.stream.worker.checkpoint_writer import CheckpointWriter
from willbuy.stream.worker.intake import Intake
from willbuy.stream.worker.outbox import Outbox
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.shards import OwnedShards
from willbuy.stream.worker.state import WorkerState
from willbuy.stream.worker.state_access import StateAccess

logger = logging.getLogger(__name__)

LOG_REPLACED = (
    "The session log is no longer the one that this worker was reading, as after a restore of "
    "Kafka. Start the worker again: it rebuilds its state."
)

_FINISH_SECONDS = 0.25  # Ending visits scans all open sessions, so live traffic does it seldom,
_FINISH_EVENTS = 1500  # unless so many would end at once that they hold up the live scores.
_QUICK_BYTES = 100_000
BEHIND_BLOCKS, _BEHIND_RECORDS = 20, 10_000


class Phase(Enum):
    JOINING = auto()  # It owns no shards, and leaves the log unread.
    CATCHING_UP = auto()  # It applies what the former owners of its partitions appended.
    READY = auto()


class LogProcessor:
    watermark: Watermark  # a copy for the event loop, as of `offset`; so are the next two
    totals: Totals
    checksum: int | None

    def __init__(
        self,
        reader: LogReader,
        intake: Intake,
        outbox: Outbox,
        checkpoints: CheckpointWriter,
        recover: Callable[[Version | None, StateAccess], Awaitable[WorkerState]],
        shards: int,
    ) -> None:
        self._reader, self._intake, self._outbox = reader, intake, outbox
        self._checkpoints, self._recover = checkpoints, recover
        self.access, self.shards = StateAccess(), OwnedShards(shards, {})
        self.phase, self.offset = Phase.JOINING, 0
        self.delivered: Watermark | None = None  # as of the shards' positions
        self._lock, self._has_joined = asyncio.Lock(), asyncio.Event()
        self._failure: Exception | None = None
        self._ready_at = self._recovered_at = 0  # offsets of the log
        self._finished_offset: int | None = None  # where the visits that were due were last ended
        self._finished_at, self._finished_events = 0.0, 0

    @property
    def lag(self) -> int:
        """Count the blocks that are still to be applied."""
        return max(self._reader.end - self.offset, 0)

    @property
    def is_behind(self) -> bool:
        return self.lag > BEHIND_BLOCKS or self._intake.lag > _BEHIND_RECORDS

    async def read(self) -> Blocks:
        """Wait a moment for the next blocks. With none, `process` ends the visits that are due."""
        await self._has_joined.wait()
        try:
            return await self._reader.read(1000 if self._finished_offset == self.offset else 100)
        except OffsetOutOfRangeError:
            if self.offset > (await self._reader.bounds()).end:
                raise WillbuyError(LOG_REPLACED) from None
            async with self._lock:  # The log was archived while this worker was away.
                await self.recover(self.access.state.served.version)
            return []

    async def process(self, blocks: Blocks) -> None:
        async with self._lock:
            # A recovery or a rebalance may have come since they were read.
            if self.phase is not Phase.JOINING and (not blocks or blocks[0][0] == self.offset):
                await self._step(blocks)
            else:
                self._reader.seek(self.offset)

    async def take_over(self, positions: Callable[[], Awaitable[Mapping[int, Position]]]) -> None:
        """Own these shards, going back if their last owner left messages undelivered."""
        async with self._lock:
            await self._finish_step()
            self.shards = self.shards.succeeded_by(await positions())
            owed = min(
                (each.offset for each in self.shards.positions.values()), default=self.offset
            )
            # Messages are missing from before here, and recovering would go further back.
            if owed < self.offset and self._recovered_at < self.offset:
                await self.recover(self.access.state.served.version)
            self.phase, self._ready_at = Phase.CATCHING_UP, (await self._reader.bounds()).end
            self._has_joined.set()
            await self._step([])

    async def stand_down(self) -> None:
        """Deliver all that was applied, and apply no more."""
        async with self._lock:
            await self._finish_step()
            self.phase = Phase.JOINING
            self._has_joined.clear()

    async def last_checkpoint(self) -> None:
        async with self._lock:
            is_sound = self._finished_offset == self.offset and not self._failure
            if is_sound and self._checkpoints.wants(self.offset, now=True):
                self._checkpoints.hold(await self.access.compute(self.access.state.checkpoint))

    async def swap(self, served: ServedModel) -> None:
        async with self._lock:
            if not await self.access.compute(lambda: self.access.state.swap(served)):
                logger.info("The new version counts other visits: rebuilding the counts.")
                await self._finish_step()
                await self.recover(served.version)

    async def recover(self, version: Version | None) -> None:
        await self._checkpoints.forget()
        self.access.state = await self._recover(version, self.access)
        self._recovered_at, self._finished_offset = self.access.state.timeline.offset, None
        self._reader.seek(self._recovered_at)
        self._copy_progress()

    async def _finish_step(self) -> None:
        """Bring the shards' positions up to all that was published, so that none of it repeats."""
        if self.phase is not Phase.JOINING:
            await self._step([], finish=True)

    async def _step(self, blocks: Blocks, *, finish: bool = False) -> None:
        # After a step that failed, the state is past messages that were never delivered.
        if self._failure:
            raise self._failure
        try:
            await self._apply_and_deliver(blocks, finish)
        except Exception as error:
            self._failure = error
            raise
        if self.phase is Phase.CATCHING_UP and self.offset >= self._ready_at:
            self.phase = Phase.READY

    async def _apply_and_deliver(self, blocks: Blocks, finish: bool) -> None:
        """A crash after any of these steps loses nothing, and counts nothing twice."""
        state, shards, output, now = self.access.state, self.shards, StepOutput(), time.monotonic()
        is_behind = self.lag - len(blocks) > BEHIND_BLOCKS or self._intake.lag > _BEHIND_RECORDS
        finish |= is_behind or now - self._finished_at > _FINISH_SECONDS
        finish |= state.events_applied - self._finished_events > _FINISH_EVENTS

        def work() -> None:
            state.apply(blocks, shards, output)
            if finish:
                state.finish(shards, output)
            if not is_behind:
                state.score_live(output)

        # 2. Apply the blocks in memory.
        if blocks or self._finished_offset != self.offset or state.owes_scores:
            is_small = sum(len(data) for _, data in blocks) < _QUICK_BYTES
            is_quick = is_small and not is_behind and self._finished_offset is not None
            await self.access.compute(work, quick=is_quick)
            self._copy_progress()
        # 3. Deliver the messages. After a crash, they are made again from the last checkpoint.
        await asyncio.gather(
            self._outbox.publish("scores", output.scores),
            self._outbox.publish("predictions", output.predictions),
            self._outbox.reject(output.rejects),
        )
        self._outbox.activity.record(output, self.watermark)
        if finish:
            # 4. Note how far they are delivered. The worker's next commit writes that to Kafka.
            self._finished_offset, self._finished_at = self.offset, now
            self._finished_events, self.delivered = state.events_applied, self.watermark
            shards.reach(Position(self.offset, self.watermark.time, self.checksum or 0))
            # 5. Take a checkpoint. It is written once every shard has committed past it.
            if self._checkpoints.wants(self.offset):
                self._checkpoints.hold(await self.access.compute(state.checkpoint))

    def _copy_progress(self) -> None:
        timeline = self.access.state.timeline
        self.offset, self.checksum = timeline.offset, timeline.checksum
        self.watermark = timeline.watermark.copy()
        self.totals = msgspec.structs.replace(timeline.totals)
        self._intake.follow(self.offset, self.watermark)
