"""Select the events of the visits whose last click lies in a period."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.labels import LATEST_BUY
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.engine.sessions.visits import LONGEST
from willbuy.schemas.times import MAX_TIME, MIN_TIME

_VISITS = pl.Schema({"session": pl.String(), "first": pl.Int64(), "last": pl.Int64()})


def period_filter(
    chunks: Iterable[Events], timeout: int, start: int = MIN_TIME, stop: int = MAX_TIME
) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """Give a filter for frames of these events.

    It keeps the visits with `start` <= last click < `stop` and the buys that belong to them. A buy
    that belongs to no visit goes by its own time.
    """
    edges = [edge for edge in (start, stop) if MIN_TIME < edge < MAX_TIME]
    visits = _visits_near(edges, chunks, timeout) if edges else _VISITS.to_frame()
    has_started, has_stopped = _Edge(start, visits), _Edge(stop, visits)
    return lambda frame: frame.filter(has_started.passed(frame) & ~has_stopped.passed(frame))


class _Edge:
    """An instant, moved for each session that needs it so that it divides no visit from its events.

    It moves back to the lead-in of a visit under way, and on past the late buys of the visit
    before, but not into the next one.
    """

    def __init__(self, time: int, visits: pl.DataFrame) -> None:
        first, last = pl.col("first"), pl.col("last")
        past_buys = pl.max_horizontal(last.filter(last < time).max() + LATEST_BUY + 1, time)
        moved = pl.min_horizontal(first.filter(last >= time).min(), past_buys)
        self._time = time
        self._moved = visits.group_by("session").agg(edge=moved).filter(pl.col("edge") != time)

    def passed(self, frame: pl.DataFrame) -> pl.Series:
        if not frame["ts"].is_between(self._time - 2 * LONGEST, self._time + LATEST_BUY).any():
            return frame["ts"] >= self._time
        edges = frame.select("session").join(self._moved, "session", "left", maintain_order="left")
        return frame["ts"] >= edges["edge"].fill_null(self._time)


def _visits_near(edges: list[int], chunks: Iterable[Events], timeout: int) -> pl.DataFrame:
    reach = LATEST_BUY + LONGEST + timeout
    frames = [_VISITS.to_frame()]
    # From the very start: where a session is cut at LONGEST depends on all of its past.
    for finished in finish_all(chunks, Sessions(timeout)):
        for edge in edges:
            last = finished.visits.spans["last"]
            near = finished.visits[(edge - LATEST_BUY <= last) & (last <= edge + reach)]
            begins = np.minimum.reduceat(
                near.own_events().rows["ts"], near.sizes.cumsum() - near.sizes
            )
            columns = [near.sessions(), begins, near.spans["last"].copy()]
            frames.append(pl.DataFrame(columns, _VISITS, orient="col"))
        if finished.time > max(edges) + reach + timeout:
            break
    return pl.concat(frames)
