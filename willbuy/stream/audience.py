"""Read an audience from the stream: recent predictions, and the events since."""

import polars as pl

from willbuy.actions.audience import Audience, Recent, choose
from willbuy.actions.visitors import ACTIVITY
from willbuy.engine.sessions.visits import LONGEST
from willbuy.ingest.records import parse_each
from willbuy.schemas.events import MAX_AHEAD
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, MIN_TIME, parse_duration, parse_instant, wall_clock
from willbuy.storage.predictions import parse_verdict, verdict_table
from willbuy.stream.activity import read_activity
from willbuy.stream.kafka.lookback import records_since

_EVIDENCE = 2 * DAY  # The visits of so long are read at least: they show a daily export of orders.
_MAX_BATCHES = (
    100  # After so many the old visits are dropped, so that a long replay fits in memory.
)


async def read_audience(
    settings: Settings,
    since: str = "24h",
    top: int | None = None,
    min_probability: float | None = None,
) -> Audience:
    """Choose among the visits that ended since an ISO time, or within a duration.

    Whoever hands the list out also calls `actions.audience_records.record_holdout`.
    """
    recent = await read_recent(settings, since, wall_clock())
    return choose(recent, settings.timeout_ms, top, min_probability)


async def read_recent(settings: Settings, since: str, now: int) -> Recent:
    """Read since an ISO time, or for a duration that counts back from `now`.

    Where all predictions were already older than that when they were made, as in a replay, the
    duration counts back from the newest of them.
    """
    span = parse_duration(since) if since[-1:].lower() in "dhms" else None
    start = parse_instant(since) if span is None else now - span
    slack = settings.timeout_ms + MAX_AHEAD
    visits = await _visits(settings, min(start, now - _EVIDENCE) - slack, start, span)
    if span is not None and not (visits["end"] >= start).any():
        past = await _visits(settings, 0, start, span)
        latest = past.filter(pl.col("end") >= pl.col("end").max() - span)
        if len(latest) and (latest["sent"] - latest["end"] > span).all():
            start, visits = past.select(pl.col("end").max()).item() - span, past
    if not (visits["end"] >= start).any():
        return Recent(start, now, visits.drop("sent"), ACTIVITY.to_frame())

    earliest = visits.select(pl.col("end").min()).item() - slack - LONGEST
    activity = await read_activity(settings, earliest, now)
    newest = visits.sort("end").row(-1, named=True)
    if newest["sent"] - newest["end"] > DAY:  # A replay: its present is its newest event.
        now = activity.select(pl.col("ts").max().fill_null(newest["end"])).item()
    return Recent(start, now, visits.drop("sent"), activity)


async def _visits(
    settings: Settings, sent_since: int, start: int, span: int | None
) -> pl.DataFrame:
    """Give each visit's first prediction, with when it was `sent`.

    Those are dropped that ended before `start`, and longer before the newest than is needed.
    """
    tables = [verdict_table([]).with_columns(sent=pl.lit(0, pl.Int64))]
    newest, needed = MIN_TIME, max(span or 0, _EVIDENCE)
    is_needed = pl.lit(True)
    async for records in records_since(settings, "predictions", sent_since):
        verdicts, failed = parse_each(parse_verdict, [record.value for record in records])
        sent = [record.timestamp for at, record in enumerate(records) if at not in failed]
        tables.append(verdict_table(verdicts).with_columns(sent=pl.Series(sent, dtype=pl.Int64)))
        newest = max(newest, tables[-1].select(pl.col("end").max().fill_null(MIN_TIME)).item())
        is_needed = pl.col("end") >= min(start, newest - needed)
        if len(tables) == _MAX_BATCHES:
            tables = [pl.concat(tables).filter(is_needed)]
    return pl.concat(tables).filter(is_needed).unique("id", keep="first", maintain_order=True)
