"""Rounds of retraining: one at a time, and how the last one went."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import wall_clock
from willbuy.storage import home

Outcome = Literal["promoted", "held", "refused", "skipped", "failed"]
"""A version is "held" if it passed the gate, and --no-promote left it for a person to promote."""


class Result(NamedTuple):
    outcome: Outcome
    why: str
    version: str | None = None  # the one that it published


class Round(home.Document):
    at: int  # when it ended
    outcome: Outcome
    why: str
    version: str | None = None
    failures: int = 0  # failed rounds in a row, this one included
    every: int | None = None  # the retrainer's period; None after a one-off retrain


def last_round(settings: Settings) -> Round | None:
    return home.read(_path(settings), Round)


def record_round(settings: Settings, result: Result, every: int | None = None) -> None:
    failures = int(result.outcome == "failed")
    with contextlib.suppress(WillbuyError):  # A damaged record is simply replaced.
        if failures and (before := last_round(settings)):
            failures += before.failures
    home.write(_path(settings), Round(wall_clock(), *result, failures, every))


@contextlib.contextmanager
def retrain_lock(settings: Settings, say: Callable[[str], None]) -> Iterator[None]:
    """Wait until no other retrain runs in this home."""
    lock = FileLock(settings.home_path / "retrain.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say(f"Another retrain is running in {settings.home_path}. This one waits for it to end.")
        held = lock.acquire()
    with held:
        yield


def _path(settings: Settings) -> Path:
    return settings.home_path / "round.json"
