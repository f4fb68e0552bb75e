"""Follow the session log: apply it, publish what is owed, and keep checkpoints."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from willbuy.storage.version import Version
from willbuy.stream.session_log.manifest import StreamManifest
from willbuy.stream.session_log.reader import LogReader, Position, commit_note
from willbuy.stream.worker.checkpoint_writer import CheckpointWriter
from willbuy.stream.worker.intake import Intake
from willbuy.stream.worker.outbox import Outbox
from willbuy.stream.worker.recovery import recover
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.state import OwnedShards, StepOutput, WorkerState

log = logging.getLogger(__name__)
_Result = TypeVar("_Result")

_FINISH_SECONDS = 0.25  # Ending visits scans all open sessions, so live traffic does it seldom,
_FINISH_EFFORT = 1500  # unless so many would end at once that they hold up the live scores.
_QUICK_BYTES = 100_000
_BEHIND_BLOCKS, _BEHIND_RECORDS = 20, 10_000


class LogProcessor:
    state: WorkerState

    def __init__(
        self,
        manifest: StreamManifest,
        reader: LogReader,
        intake: Intake,
        outbox: Outbox,
        checkpoints: CheckpointWriter,
    ) -> None:
        self._manifest, self._reader, self._intake = manifest, reader, intake
        self._outbox, self._checkpoints = outbox, checkpoints
        self._thread = ThreadPoolExecutor(1, "engine")
        self._computing, self._computing_since = 0, 0.0
        self._failure: Exception | None = None
        self._turn, self._engine = asyncio.Lock(), asyncio.Lock()
        self._on_duty = asyncio.Event()
        self._duty = OwnedShards(manifest.shards, {})
        self.partitions: list[TopicPartition] = []
        self._opens_at: int | None = None  # the log offset at which the intake may begin
        self._finished_at, self._finished_effort, self._recovered_at = 0.0, 0, 0
        self._settled: Position | None = None  # where all due visits were last ended
        self._delivered = manifest.clock()
        self.clock = manifest.clock()  # a copy for the event loop, as of `offset`
        self.offset = 0

    @property
    def is_ready(self) -> bool:
        return self._on_duty.is_set() and self._opens_at is None

    @property
    def lag(self) -> int:
        """Count the blocks that are still to be applied."""
        return max(self._reader.end - self.offset, 0)

    @property
    def progress(self) -> object:
        """Changes for as long as work gets done."""
        if self._computing and time.monotonic() - self._computing_since > 1:
            return round(time.process_time())  # A rebuild is one long step.
        if self.is_ready and self._intake.lag and self.lag <= _BEHIND_BLOCKS:
            return self._intake.offsets  # Other workers would keep the log moving.
        return self.offset

    async def compute(self, work: Callable[[], _Result], *, quick: bool = False) -> _Result:
        """Do the stream's work on the state."""
        self._computing, self._computing_since = self._computing + 1, time.monotonic()
        try:
            return await self._alone(work, quick)
        finally:
            self._computing -= 1

    async def ask(self, question: Callable[[WorkerState], _Result]) -> _Result:
        """Read the state for somebody else, which does not count as the stream's progress."""
        return await self._alone(lambda: question(self.state), quick=True)

    async def _alone(self, work: Callable[[], _Result], quick: bool) -> _Result:
        """Run long work on a thread, beside the intake. For quick work the handover costs more."""
        await self._engine.acquire()
        if quick and self._settled and self.state.scorer:  # No counts are left to be built.
            try:
                return work()
            finally:
                self._engine.release()
        done = asyncio.get_running_loop().run_in_executor(self._thread, work)
        done.add_done_callback(lambda _: self._engine.release())
        return await asyncio.shield(done)

    async def run(self) -> None:
        while await self._on_duty.wait():
            try:
                records = await self._reader.read(1000 if self._is_settled() else 100)
            except OffsetOutOfRangeError:  # The log was archived while this worker was away.
                async with self._turn:
                    await self.recover(self.state.serving.version)
                continue
            async with self._turn:
                # A recovery or a rebalance may have come in between.
                if self._on_duty.is_set() and (not records or records[0][0] == self.offset):
                    await self._step(records)
                else:
                    self._reader.seek(self.offset)

    async def _step(self, records: list[tuple[int, bytes]], *, settle: bool = False) -> None:
        # After a step that failed, the state is past messages that were never delivered.
        if self._failure:
            raise self._failure
        try:
            await self._apply_and_deliver(records, settle)
        except Exception as error:
            self._failure = error
            raise

    async def _apply_and_deliver(self, records: list[tuple[int, bytes]], settle: bool) -> None:
        """The commit protocol. A crash after any step loses nothing and counts nothing twice."""
        state, duty, step, now = self.state, self._duty, StepOutput(), time.monotonic()
        behind = self._reader.end - self.offset - len(records) > _BEHIND_BLOCKS
        behind |= self._intake.lag > _BEHIND_RECORDS
        settle |= behind or now - self._finished_at > _FINISH_SECONDS
        settle |= state.effort - self._finished_effort > _FINISH_EFFORT

        def work() -> None:
            state.apply(records, duty, step)
            if settle:
                state.finish(duty, step)
            if not behind:
                state.score_live(step)

        # 1. Apply the blocks in memory.
        if records or not self._is_settled() or state.owes_scores:
            size = sum(len(data) for _, data in records)
            await self.compute(work, quick=not behind and size < _QUICK_BYTES)
            self._show()
        # 2. Deliver the messages. After a crash, they are made again from the last checkpoint.
        await asyncio.gather(
            self._outbox.publish("scores", step.scores),
            self._outbox.publish("predictions", step.predictions),
            self._outbox.reject(step.rejects),
        )
        self._outbox.activity.record(step, self.clock)
        if settle:
            # 3. Note how far they are delivered, for the group's next commit.
            self._finished_at, self._settled = now, state.position
            self._finished_effort, self._delivered = state.effort, self.clock
            duty.reach(self._settled)
            # 4. Take a checkpoint. It is written once every shard has committed past it.
            if self._checkpoints.wants(self.offset):
                self._checkpoints.hold(await self.compute(state.checkpoint))
        if self._on_duty.is_set() and self._opens_at is not None and self.offset >= self._opens_at:
            self._opens_at = None
            self._intake.open(self.partitions)

    async def checkpoint(self) -> None:
        """Take a last checkpoint, after `stand_down`."""
        async with self._turn:
            is_sound = self._is_settled() and not self._failure
            if is_sound and self._checkpoints.wants(self.offset, now=True):
                self._checkpoints.hold(await self.compute(self.state.checkpoint))

    def commits(self) -> dict[TopicPartition, tuple[int, str]]:
        """Give the offsets to commit. Lag tools read them; workers read only the notes."""
        commits = {}
        for partition in self.partitions if self._settled else ():
            source = self._manifest.sources.index(partition)
            position = self._duty.positions.get(source)
            note = commit_note(self._manifest, position) if position else ""
            commits[partition] = (self._delivered.sources[source].offset, note)
        return commits

    async def take_over(self, partitions: list[TopicPartition], shards: list[Position]) -> None:
        """Speak for these partitions' shards, going back if their last owner left work undone."""
        async with self._turn:
            sources = map(self._manifest.sources.index, partitions)
            positions = {source: shards[source] for source in sources if source < len(shards)}
            for shard, ours in self._duty.positions.items():  # in case our last commit failed
                if shard in positions:
                    positions[shard] = max(positions[shard], ours)
            self._duty, self.partitions = OwnedShards(len(shards), positions), partitions
            owed = min(positions.values(), default=self.state.position)
            if owed.offset < self.offset > self._recovered_at:
                await self.recover(self.state.serving.version)
            self._opens_at = (await self._reader.bounds())[1]
            self._on_duty.set()
            await self._step([])

    async def stand_down(self) -> None:
        """Stop reading, and deliver all that was read."""
        was_on_duty = self._on_duty.is_set()
        self._on_duty.clear()
        await self._intake.close()
        async with self._turn:
            if was_on_duty:
                await self._step([], settle=True)

    async def swap(self, serving: ServedModel) -> None:
        async with self._turn:
            if not await self.compute(lambda: self.state.swap(serving)):
                log.info("The new version counts other visits: rebuilding the counts.")
                await self.recover(serving.version)

    async def recover(self, version: Version | None) -> None:
        await self._checkpoints.forget()
        # The bounds first: the log is trimmed only after the history has taken its visits.
        bounds, store = await self._reader.bounds(), self._checkpoints.store
        serving = ServedModel(self._outbox.settings, self._manifest.id, version)
        self.state = await self.compute(lambda: recover(self._manifest, serving, store, bounds))
        self._recovered_at, self._settled = self.state.timeline.offset, None
        self._reader.seek(self._recovered_at)
        self._show()

    def _is_settled(self) -> bool:
        return self._settled is not None and self._settled.offset == self.offset

    def _show(self) -> None:
        self.offset, self.clock = self.state.timeline.offset, self.state.timeline.clock.copy()
        self._intake.follow(self.offset, self.clock)
