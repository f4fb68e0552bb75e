"""Notice files that would mix another shop into the history."""

import numpy as np

from willbuy.engine.sessions.events import IS_CLICK
from willbuy.ingest.checks import Finding, Level
from willbuy.ingest.files.reader import Log
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME
from willbuy.storage.history import History

_MIN_ITEMS = 20


def compare_with_history(log: Log, settings: Settings) -> list[Finding]:
    """Find out whether the events seem to be another shop's, by the history's newest items."""
    past = History(settings).past()
    known = np.empty(0, np.int64)
    for window in reversed(past.windows(MIN_TIME, MAX_TIME)[-3:]):
        rows = past.between(*window).own_events().rows
        known = np.union1d(known, rows["item"][IS_CLICK[rows["kind"]]])
    clicked = log.details.profile.clicked_items.to_numpy()
    fewer, shared = min(len(known), len(clicked)), int(np.isin(clicked, known).sum())
    if fewer < _MIN_ITEMS or shared >= 0.02 * fewer:
        return []
    text = (
        f"This looks like another shop's data than the history's: only {shared:,} of its "
        f"{len(clicked):,} items are known there. Give each shop a --home of its own. If it is the "
        "same shop, check --item-field."
    )
    return [Finding(Level.WARNING, text)]
