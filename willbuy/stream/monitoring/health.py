"""The failures that look healthy. docs/runbook.md has a section for each."""

from collections.abc import Iterator

from willbuy.schemas.settings import Settings
from willbuy.schemas.times import HOUR, SECOND, format_instant, parse_duration, wall_clock
from willbuy.storage.rounds import Round, last_round
from willbuy.stream.monitoring.overview import RECENT, Overview, overview, running
from willbuy.stream.monitoring.summaries import Summaries, Summary

_MIN_REJECTS = 10
_MISSED_BUYERS = 20  # A night brings 40% of the usual rate: 8 missed by chance is 1 in 3,000.
_FAILED_ROUNDS = 2
_NAMED = 4


def examine(settings: Settings, stream: str) -> Overview:
    summaries, latest = Summaries(settings, stream).read(), last_round(settings)
    now = wall_clock()
    found = problems(summaries, latest, parse_duration(settings.patience), now)
    return overview(summaries, latest, found, now)


def problems(summaries: list[Summary], latest: Round | None, patience: int, now: int) -> list[str]:
    if not (alive := running(summaries, now)):
        return ["No worker is running. Start one with `willbuy worker`.", *_retrainer(latest, now)]
    refusals = dict.fromkeys(filter(None, (each.refusal for each in alive)))
    seconds = patience / 2 / SECOND  # before the worker gives up and exits
    stalled = [each.name for each in alive if each.stalled_seconds >= seconds]
    return [
        *(f"Worker {name} makes no progress. Check Kafka, and its log." for name in stalled),
        *_rejects(alive, now),
        *_buys(alive),
        *_partitions(alive, seconds),
        *_retrainer(latest, now),
        *(f"The promoted model is not served. {why}" for why in refusals),
    ]


def _rejects(alive: list[Summary], now: int) -> Iterator[str]:
    seconds = [second for each in alive for second in each.seconds if second.at > now - RECENT]
    rejects, events = sum(each.rejects for each in seconds), sum(each.events for each in seconds)
    if rejects > events and rejects >= _MIN_REJECTS:
        yield (
            f"Most records are rejected: {rejects:,} of {rejects + events:,} in the last 5 "
            "minutes. See why with `willbuy tail rejects`."
        )


def _buys(alive: list[Summary]) -> Iterator[str]:
    if any(each.is_buys and each.lag for summary in alive for each in summary.partitions):
        return  # The buys may be there, and not read yet.
    # Each worker sees a like share of the sessions. The one with the latest buy knows best.
    busy = [each for each in alive if each.events]
    latest = max(busy, key=lambda each: (each.last_buy or 0, each.missed_buyers), default=None)
    if latest and latest.missed_buyers * len(busy) >= _MISSED_BUYERS:
        since = format_instant(latest.last_buy) if latest.last_buy else "the workers started"
        clicks = sum(each.clicks_since_buy for each in busy)
        yield (
            f"Buys have stopped: none since {since}, in {clicks:,} clicks. "
            "Check what writes the buys topic."
        )


def _partitions(alive: list[Summary], seconds: float) -> Iterator[str]:
    if any(e.unready_seconds is not None and e.unready_seconds < seconds for e in alive):
        return  # Partitions are changing hands.
    owned = {each.name: each for summary in alive for each in summary.partitions if each.owned}
    stuck = [each for each in owned.values() if each.stuck_seconds >= seconds]
    causes = {
        "no worker has taken it. Check the workers' logs": [
            each.name for each in alive[0].partitions if each.name not in owned
        ],
        "its records wait, and are not read. Restart its worker": [
            each.name for each in stuck if each.lag
        ],
        "a replay stopped halfway, and holds time back. Run the same replay again": [
            each.name for each in stuck if not each.lag
        ],
    }
    for cause, names in causes.items():
        if names:
            more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            yield f"A partition is stuck ({', '.join(names[:_NAMED])}{more}): {cause}."


def _retrainer(latest: Round | None, now: int) -> Iterator[str]:
    if latest and latest.failures >= _FAILED_ROUNDS:
        yield f"The retrainer keeps failing: {latest.failures} rounds in a row. {latest.why}"
    elif latest and latest.every and now > latest.at + 2 * latest.every + HOUR:
        yield (
            f"The retrainer has stopped: its last round ended at {format_instant(latest.at)}. "
            "Start `willbuy retrain --every` again."
        )
