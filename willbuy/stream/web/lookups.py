"""Answers that take a reading of Kafka's topics, each made by a process of its own.

A thread would share the interpreter's lock with the stream, and the worker's memory.
"""

import asyncio
import os
import pickle
import sys
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.web.guards import Refusal

MAX_SECONDS = 120
_MAX_KEPT = 8  # answers, and those that are being made

_Result = TypeVar("_Result")


class Lookups:
    """One runs at a time. Callers with the same question share its answer."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, asyncio.Lock()
        self._answers: dict[Hashable, asyncio.Task[tuple[Any, float]]] = {}

    async def ask(
        self,
        question: Callable[..., Coroutine[Any, Any, _Result]],
        *arguments: Hashable,
        max_age: float,
    ) -> _Result:
        """Give `question(settings, *arguments)`, or what it gave in the last `max_age` seconds."""
        task = self._answers.get(key := (question, arguments))
        if not task or (task.done() and _age(task) > max_age):
            self._answers.pop(key, None)
            self._make_room()
            self._answers[key] = task = asyncio.create_task(self._run(question, arguments))
        answer: _Result = (await asyncio.shield(task))[0]
        return answer

    def _make_room(self) -> None:
        if len(self._answers) >= _MAX_KEPT:
            if not (done := [key for key, task in self._answers.items() if task.done()]):
                raise Refusal(429, "busy", f"{_MAX_KEPT} readings of Kafka are waiting.")
            del self._answers[done[0]]

    async def _run(self, question: object, arguments: object) -> tuple[Any, float]:
        pipe = asyncio.subprocess.PIPE
        async with self._lock:
            # With -P, no file of the working folder can stand in for a module.
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
            )
            try:
                async with asyncio.timeout(MAX_SECONDS):
                    job = pickle.dumps((question, self._settings, arguments))
                    output, _ = await process.communicate(job)
            except TimeoutError:
                raise WillbuyError(
                    f"Kafka could not be read in {MAX_SECONDS} s. Use `willbuy audience`."
                ) from None
            finally:
                if process.returncode is None:
                    process.kill()
        if process.returncode:
            raise WillbuyError(f"Reading Kafka ended with code {process.returncode}. See the log.")
        if isinstance(answer := await asyncio.to_thread(pickle.loads, output), WillbuyError):
            raise answer
        return answer, time.monotonic()


def _age(task: asyncio.Task[tuple[Any, float]]) -> float:
    return float("inf") if task.exception() else time.monotonic() - task.result()[1]


def _answer() -> None:
    os.nice(5)
    question, settings, arguments = pickle.load(sys.stdin.buffer)
    try:
        answer = asyncio.run(question(settings, *arguments))
    except WillbuyError as error:
        answer = WillbuyError(str(error))
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    _answer()
