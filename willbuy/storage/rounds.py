"""How the last round of retraining went, for those who watch the retrainer."""

import time
from pathlib import Path
from typing import Literal

from willbuy.schemas.settings import Settings
from willbuy.storage import home

Outcome = Literal["promoted", "refused", "skipped", "failed"]


class Round(home.Document):
    at: int  # when it ended
    outcome: Outcome
    why: str
    version: str | None = None  # the one that it published
    failures: int = 0  # failed rounds in a row, this one included
    every: int | None = None  # the retrainer's period; None after a one-off retrain


def last_round(settings: Settings) -> Round | None:
    return home.read(_path(settings), Round)


def record_round(
    settings: Settings,
    outcome: Outcome,
    why: str,
    version: str | None = None,
    every: int | None = None,
) -> Round:
    failures = 0
    if outcome == "failed":
        failures = 1 + (before.failures if (before := last_round(settings)) else 0)
    latest = Round(int(time.time() * 1000), outcome, why, version, failures, every)
    home.write(_path(settings), latest)
    return latest


def _path(settings: Settings) -> Path:
    return settings.home_path / "round.json"
