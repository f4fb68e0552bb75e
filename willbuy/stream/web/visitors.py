"""Who is on the site now. Every worker holds all open visits, so it needs no other's help."""

import asyncio
import heapq
from functools import partial

import msgspec
import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.schemas.events import KINDS
from willbuy.schemas.messages import Explained
from willbuy.schemas.times import MINUTE, SECOND, format_instant
from willbuy.stream.web.guards import Allowance
from willbuy.stream.web.scoring import explain, open_visit
from willbuy.stream.worker.state import WorkerState
from willbuy.stream.worker.worker import Worker

MAX_SCORED = 10_000
"""With more open visits than this, a random sample stands for them."""

_ACTIVE = 10 * MINUTE  # Most visitors who are silent for longer have left.
_LISTED = 8
_SLICE = 250  # visits that are scored between two steps of the stream
_FRESH = SECOND // 2


class Visitors(msgspec.Struct, kw_only=True):
    """Those who are active have clicked within `active_for` of event time."""

    at: int
    open_visits: int
    is_sample: bool
    active_for: int
    active: int = 0
    expected_orders: float | None = None  # of the active; None with no model
    expected_revenue: float | None = None  # None where no price is known
    likeliest: list[Explained] = []  # of the open visits that have not bought; the active first


class Event(msgspec.Struct):
    ts: str
    kind: str
    item: str | None
    price: float | None
    page: str | None = None


class OpenVisit(msgspec.Struct):
    score: Explained
    events: list[Event]


def describe_visit(state: WorkerState, session: str) -> OpenVisit:
    visit = open_visit(state, session)
    events = visit.own_events()
    own = events[events.rows["origin"] == 0]  # Link rows are not the shop's.
    return OpenVisit(explain(state, visit)[0], events_in(own.to_frame()))


def events_in(frame: pl.DataFrame) -> list[Event]:
    """List the rows of a frame of events in the order of their times."""
    return [
        Event(
            format_instant(row["ts"]),
            KINDS[row["kind"]].name,
            row["item"] or None,
            round(row["price"], 2) if row["price"] else None,
            row.get("page") or None,
        )
        for row in frame.sort("ts", maintain_order=True).iter_rows(named=True)
    ]


class Census:
    """Scores the open visits when somebody asks, a slice at a time, within a share of one core."""

    def __init__(self, worker: Worker, allowance: Allowance) -> None:
        self._worker, self._allowance = worker, allowance
        self._latest: asyncio.Task[Visitors] | None = None

    async def visitors(self) -> Visitors:
        """Callers who come during a count, or just after it, share it."""
        latest, now = self._latest, self._worker.clock()
        if not latest or (latest.done() and not _is_fresh(latest, now)):
            self._latest = latest = asyncio.create_task(self._count())
        return await asyncio.shield(latest)

    async def _count(self) -> Visitors:
        worker, ask = self._worker, self._worker.processor.access.ask
        watermark, began = worker.processor.watermark, worker.clock()
        active_for = min(_ACTIVE, watermark.timeout)
        since = max(watermark.time, watermark.reached) - active_for
        everyone = await ask(lambda state: state.timeline.sessions.with_open_visit())
        sample = np.random.default_rng(0).choice(everyone, min(len(everyone), MAX_SCORED), False)
        tally = _Tally(since)
        for start in range(0, len(sample), _SLICE):
            async with self._allowance.turn():
                await ask(partial(self._allowance.charged, tally.add, sample[start:][:_SLICE]))
            await asyncio.sleep(0)
        async with self._allowance.turn():
            likeliest = await ask(partial(self._allowance.charged, tally.likeliest))
        scale = len(everyone) / max(len(sample), 1)
        return Visitors(
            at=began,
            open_visits=len(everyone),
            is_sample=scale > 1,
            active_for=active_for,
            active=round(tally.active * scale),
            expected_orders=tally.orders * scale if worker.version else None,
            expected_revenue=tally.revenue * scale if tally.has_prices else None,
            likeliest=likeliest,
        )


def _is_fresh(count: asyncio.Task[Visitors], now: int) -> bool:
    return not count.exception() and 0 <= now - count.result().at < _FRESH


class _Tally:
    def __init__(self, active_since: int) -> None:
        self._active_since = active_since
        self.active, self.orders, self.revenue, self.has_prices = 0, 0.0, 0.0, False
        self._best: list[tuple[bool, float, int]] = []  # whether active, a probability, a session

    def add(self, sessions: Array, state: WorkerState) -> None:
        visits, version = state.open_visits(np.sort(sessions)), state.served.version
        is_active = visits.spans["last"] >= self._active_since
        self.active += int(np.count_nonzero(is_active))
        if not version or not len(visits):
            return
        scores = version.scores(visits, version.model.score_open(state.features(visits)))
        keys = visits.spans["session"].tolist()
        for score, key, counts in zip(scores, keys, is_active.tolist(), strict=True):
            self.has_prices |= score.value is not None
            if counts:
                self.orders += score.probability
                self.revenue += score.probability * (score.value or 0)
            if not score.bought:
                self._best.append((counts, score.probability, key))
        self._best = heapq.nlargest(_LISTED, self._best)

    def likeliest(self, state: WorkerState) -> list[Explained]:
        places = {key: place for place, (*_, key) in enumerate(self._best)}
        visits = state.open_visits(np.array(sorted(places), np.int64))
        visits = visits[np.argsort([places[key] for key in visits.spans["session"].tolist()])]
        return [each for each in explain(state, visits) if not each.bought] if len(visits) else []
