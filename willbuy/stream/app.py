"""The Faust app.

clicks ─┐                                         ┌─▶ predictions
        ├─▶ agent ─▶ session log ─▶ every worker ─┼─▶ scores
buys ───┘ (intake.py)               (processor.py) └─▶ RocksDB
"""

from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

from aiokafka import TopicPartition

from willbuy.stream.kafka.faust_adapter import App, Fetched
from willbuy.stream.session_log.manifest import input_topics
from willbuy.stream.worker.intake import Intake


def wire(
    app: App,
    intake: Intake,
    on_assigned: Callable[[list[TopicPartition]], None],
    on_revoked: Callable[[], Awaitable[None]],
) -> None:
    app.guide = intake

    # One agent for both topics, so that a poll makes one block of the log and not two.
    @app.agent(app.batches(*input_topics(app.settings)))
    async def clicks_and_buys(batches: AsyncIterable[list[Fetched]]) -> None:
        try:
            async for batch in batches:
                await intake.take(batch)
        except Exception as error:  # Faust would restart the agent and carry on.
            app.fail(error)

    @app.on_partitions_assigned.connect
    async def assigned(*arguments: Any, **_: Any) -> None:
        on_assigned(sorted(TopicPartition(*partition) for partition in arguments[1]))

    @app.on_partitions_revoked.connect
    async def revoked(*_: Any, **__: Any) -> None:
        await on_revoked()
