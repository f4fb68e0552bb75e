"""Let one piece of work at a time use the worker's state, which is not thread-safe."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from willbuy.stream.worker.state import WorkerState

_Result = TypeVar("_Result")


class StateAccess:
    state: WorkerState

    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1, "engine"), asyncio.Lock()
        self._running, self._running_since = 0, 0.0

    @property
    def busy_seconds(self) -> float:
        """How long the stream's current piece of work has taken so far."""
        return time.monotonic() - self._running_since if self._running else 0.0

    async def compute(self, work: Callable[[], _Result], *, quick: bool = False) -> _Result:
        """Do a piece of the stream's work."""
        self._running, self._running_since = self._running + 1, time.monotonic()
        try:
            return await self._alone(work, quick)
        finally:
            self._running -= 1

    async def ask(self, question: Callable[[WorkerState], _Result]) -> _Result:
        """Read the state for somebody else, which does not count as the stream's progress."""
        return await self._alone(lambda: question(self.state), quick=True)

    async def _alone(self, work: Callable[[], _Result], quick: bool) -> _Result:
        """Run long work on a thread, beside the intake. For quick work the handover costs more."""
        await self._lock.acquire()
        if quick and self.state.has_counts:  # Building them would hold up the event loop.
            try:
                return work()
            finally:
                self._lock.release()
        done = asyncio.get_running_loop().run_in_executor(self._thread, work)
        done.add_done_callback(lambda _: self._lock.release())
        return await asyncio.shield(done)
