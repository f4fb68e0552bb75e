"""All workers' summaries as one picture of the stream."""

import heapq
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

import msgspec

from willbuy.engine.models.challenge import challenge_score
from willbuy.engine.sessions.timeline import Totals
from willbuy.schemas.messages import Prediction
from willbuy.schemas.times import SECOND
from willbuy.storage.rounds import Round
from willbuy.stream.monitoring.findings import Problem, Verdict
from willbuy.stream.monitoring.live_quality import Outcomes, Quality
from willbuy.stream.monitoring.summaries import RECENT, Lead, Summary, newest_of, running

SHOWN = 8

_RATE_WINDOW = 5 * SECOND


class Running(msgspec.Struct):
    name: str
    url: str
    is_ready: bool
    partitions: int
    model: str | None


class Moment(msgspec.Struct):
    at: int
    events: float = 0  # a second
    lag: int = 0


class Period(msgspec.Struct):
    """Visits with a last click from `start` on. The scores are those of all visits so far."""

    start: int
    visits: int
    predicted: float
    actual: float
    score: float
    max_score: float
    swaps: list[str]  # the models that began to serve


class Overview(msgspec.Struct, kw_only=True):
    """Counts include the workers that have stopped; the state is that of those that run."""

    at: int
    workers: list[Running]
    events_a_second: float
    lag: int
    events: int
    predictions: int
    totals: Totals
    ignored: int
    ignored_types: dict[str, int]
    emptied: dict[str, int]
    rejects: dict[str, int]
    open_sessions: int
    time: int | None
    last_buy: int | None
    last_prediction: int | None
    model: str | None
    model_created: int | None
    round: Round | None
    visits: int  # that the quality figures are of
    predicted: float | None
    actual: float | None
    moments: list[Moment]
    periods: list[Period]
    likeliest: list[Lead]
    left: list[Prediction]
    problems: list[Problem]
    notes: list[str]


def overview(
    summaries: list[Summary], latest_round: Round | None, verdict: Verdict, now: int
) -> Overview:
    alive = running(summaries, now)
    newest = newest_of(alive) if alive else None
    ignored_types = _largest_first(each.ignored_types for each in summaries)
    quality = Quality.merged(each.quality for each in summaries)
    total, moments = quality.total, _moments(summaries, now)
    likeliest = {score.session: score for each in alive for score in each.likeliest}
    left = {visit.id: visit for each in alive for visit in each.left}
    for visit in left.values():  # A lead may be a second old: hours, in a fast replay.
        if (lead := likeliest.get(visit.session)) and lead.ts < visit.ended_at:
            del likeliest[visit.session]
    return Overview(
        at=now,
        workers=list(map(_running, alive)),
        events_a_second=moments[-1].events,
        lag=sum(each.lag for each in alive),
        events=sum(each.events for each in summaries),
        predictions=sum(each.predictions for each in summaries),
        totals=newest.totals if newest else Totals(),
        ignored=sum(ignored_types.values()),
        ignored_types=ignored_types,
        emptied=_largest_first(each.emptied for each in summaries),
        rejects=_largest_first(each.rejects for each in summaries),
        open_sessions=newest.open_sessions if newest else 0,
        time=newest.time if newest else None,
        last_buy=max(filter(None, (each.last_buy for each in summaries)), default=None),
        last_prediction=max(filter(None, (e.last_prediction for e in summaries)), default=None),
        model=newest.model if newest else None,
        model_created=newest.model_created if newest else None,
        round=latest_round,
        visits=total.visits,
        predicted=total.expected / total.visits if total.visits else None,
        actual=total.buyers / total.visits if total.visits else None,
        moments=moments,
        periods=_periods(quality),
        likeliest=heapq.nlargest(SHOWN, likeliest.values(), key=attrgetter("probability")),
        left=heapq.nlargest(SHOWN, left.values(), key=attrgetter("probability")),
        problems=verdict.problems,
        notes=verdict.notes,
    )


def _largest_first(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()).most_common())


def _running(summary: Summary) -> Running:
    owned = sum(partition.owned for partition in summary.partitions)
    return Running(summary.name, summary.url, summary.unready_seconds is None, owned, summary.model)


def _moments(summaries: list[Summary], now: int) -> list[Moment]:
    """Give each second's rate, as the mean of the last few: workers do not tick in step."""
    last, width = now // SECOND - 2, _RATE_WINDOW // SECOND  # The newest are still being written.
    moments = {at: Moment(at * SECOND) for at in range(last - RECENT // SECOND + width, last + 1)}
    for summary in summaries:
        lags = {}
        for second in summary.seconds:
            for at in range(second.at // SECOND, second.at // SECOND + width):
                if moment := moments.get(at):
                    moment.events += second.events / width
            lags[second.at // SECOND] = second.lag
        for at in moments.keys() & (lags.keys() | {at + 1 for at in lags}):
            moments[at].lag += lags.get(at, lags.get(at - 1, 0))
    return list(moments.values())


def _periods(quality: Quality) -> list[Period]:
    periods, so_far, serving = list[Period](), Outcomes(), set[str]()
    for start, by_model in sorted(quality.periods.items()):
        own = sum(by_model.values(), Outcomes())
        so_far += own
        scores = challenge_score(
            so_far.visits, so_far.buyers, so_far.found, so_far.false, so_far.jaccard
        )
        new = [model for model in by_model if model not in serving]
        rates = own.expected / own.visits, own.buyers / own.visits
        periods.append(Period(start, own.visits, *rates, *scores, new if periods else new[1:]))
        serving = set(by_model)
    return periods
