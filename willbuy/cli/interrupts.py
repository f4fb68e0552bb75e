"""Run a command's coroutine so that a signal stops it in good order."""

import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


def run_unless_stopped(work: Coroutine[Any, Any, object]) -> bool:
    """Tell whether the work ran to its end. Ctrl-C and SIGTERM cancel it."""
    import asyncio

    from aiokafka.errors import KafkaError

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # aiokafka raises an error to us, and also leaves it on futures that nobody awaits.
        if not isinstance(context.get("exception"), KafkaError):
            loop.default_exception_handler(context)

    async def run() -> bool:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
        loop.set_exception_handler(report)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task
        return not task.cancelled()

    return asyncio.run(run())
