"""The worker, as a Faust app: two agents, and timers for the chores.

clicks ─┐                                    ┌─▶ predictions
        ├─▶ intake ─▶ session log ─▶ score ──┼─▶ scores
buys ───┘                                    └─▶ RocksDB
"""

from collections.abc import AsyncIterable

from aiokafka import TopicPartition

from willbuy.stream.kafka.faust_adapter import App, Fetched
from willbuy.stream.session_log.manifest import input_topics
from willbuy.stream.session_log.reader import Blocks
from willbuy.stream.web.reporter import Reporter
from willbuy.stream.worker.worker import Worker


def declare(app: App, worker: Worker, reporter: Reporter) -> None:
    # One agent reads both topics, so that a poll makes one block of the session log and not two.
    inputs = app.batches(*input_topics(worker.settings), seek_source=worker.intake)
    session_log = app.pulled(worker.processor.read)

    @app.agent(inputs)
    async def intake(polls: AsyncIterable[list[Fetched]]) -> None:
        """Decode this worker's share of the input, for the session log."""
        async for poll in polls:
            await worker.intake.take(poll)

    @app.task
    async def append_to_session_log() -> None:
        await worker.intake.append_when_free()

    @app.agent(session_log)
    async def score(reads: AsyncIterable[Blocks]) -> None:
        """Apply the whole session log, and publish the messages of this worker's shards."""
        async for blocks in reads:
            await worker.processor.process(blocks)

    @app.on_assigned
    async def take_over(partitions: tuple[TopicPartition, ...]) -> None:
        await worker.take_over(partitions)

    @app.on_revoked
    async def hand_over() -> None:
        await worker.stand_down()
        await worker.commit(app.commit_offsets)

    @app.timer(0.5)
    async def commit() -> None:
        await worker.commit(app.commit_offsets)

    @app.timer(1.0)
    async def watch_inputs() -> None:
        await worker.watch_inputs()

    @app.timer(0.3)
    async def swap_model() -> None:
        await worker.models.swap_if_promoted(worker.processor, worker.manifest.id)

    @app.timer(10.0)
    async def archive() -> None:
        newest = worker.checkpoints.snapshot
        await worker.archiver.archive_if_due(newest, is_behind=worker.processor.is_behind)

    @app.timer(1.0)
    async def exit_if_stuck() -> None:
        is_waiting = bool(worker.activity.waiting_for) or not worker.inputs.is_complete
        worker.watchdog.tick(is_waiting=is_waiting)

    @app.timer(1.0)
    async def count_open_visits() -> None:
        await reporter.count_open_visits()

    @app.timer(1.0)
    async def probe_kafka() -> None:
        await reporter.probe_kafka()

    @app.timer(1.0)
    async def report() -> None:
        await reporter.beat()
