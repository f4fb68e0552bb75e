"""Correct events from the future, and judge how far in event time a partition has come."""

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Rows
from willbuy.schemas.events import BUY, MAX_AHEAD
from willbuy.schemas.times import HOUR, MIN_TIME

_OUTLIER = 12 * HOUR


def correct_future(rows: Rows, now: int) -> None:
    if (is_future := rows["ts"] > now + MAX_AHEAD).any():
        rows["misdated"][is_future] = rows["ts"][is_future]
        rows["ts"][is_future] = rows["known"][is_future] = now


class Evidence:
    """Marks the events that may move the watermark.

    A corrected event has the time of its arrival, which says nothing of how far a backlog has come.
    So it counts only if no well-dated click has come for a timeout, or ever.
    """

    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._well_dated_at: int | None = None

    def __call__(self, rows: Rows, now: int, *, is_first: bool) -> Array:
        """`is_first` says that no click of the stream has shown its time yet."""
        is_well_dated: Array = rows["misdated"] == 0
        if self._well_dated_at is None:
            self._well_dated_at = MIN_TIME if is_first else now
        if (is_well_dated & (rows["kind"] != BUY)).any():
            self._well_dated_at = now
        return is_well_dated | (now - self._well_dated_at > self._timeout)


def time_reached(times: Array, sent: Array, now: int) -> int:
    """Give the event time that a partition has come to, by events' times and records' timestamps.

    In a backlog, one wrong date would make all that follows it late. So where there are others,
    an event is passed over if it is dated after its own record, or far after its neighbours.
    """
    if not len(times):
        return MIN_TIME
    if (is_plausible := times <= sent + MAX_AHEAD).any():
        times = times[is_plausible]
    if (newest := times.max()) > times[-1] + _OUTLIER:
        newest = times[times <= max(times[-1], np.median(times)) + _OUTLIER].max()
    return min(int(newest), now)
