"""The Faust app.

clicks ─▶ agent ─┐                                ┌─▶ predictions
                 ├─▶ session log ─▶ every worker ─┼─▶ scores
buys ───▶ agent ─┘                  (follower.py) └─▶ RocksDB
"""

from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any, Literal

from aiokafka import TopicPartition

from willbuy.stream.batching import App, Fetched
from willbuy.stream.intake import Intake
from willbuy.stream.topology import input_topics


def wire(
    app: App,
    intake: Intake,
    on_assigned: Callable[[list[TopicPartition]], None],
    on_revoked: Callable[[], Awaitable[None]],
) -> None:
    app.guide = intake

    def add_agent(kind: Literal["clicks", "buys"]) -> None:
        @app.agent(app.batches(app.settings.topic(kind)), name=kind)
        async def agent(batches: AsyncIterable[list[Fetched]]) -> None:
            try:
                async for batch in batches:
                    await intake.take(batch, kind)
            except Exception as error:  # Faust would restart the agent and carry on.
                app.fail(error)

    add_agent("clicks")
    if len(input_topics(app.settings)) > 1:
        add_agent("buys")

    @app.on_partitions_assigned.connect
    async def assigned(*arguments: Any, **_: Any) -> None:
        on_assigned(sorted(TopicPartition(*partition) for partition in arguments[1]))

    @app.on_partitions_revoked.connect
    async def revoked(*_: Any, **__: Any) -> None:
        await on_revoked()
