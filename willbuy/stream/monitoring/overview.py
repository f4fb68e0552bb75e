"""All workers' summaries as one picture of the stream."""

import heapq
from collections import Counter
from operator import attrgetter

import msgspec

from willbuy.engine.models.challenge import challenge_score
from willbuy.schemas.messages import Prediction
from willbuy.schemas.times import MINUTE, SECOND
from willbuy.storage.rounds import Round
from willbuy.stream.monitoring.live_quality import Outcomes, Quality
from willbuy.stream.monitoring.summaries import Lead, Summary

HEARTBEAT = 3 * SECOND
"""A worker with no news writes its summary this often."""
GONE = 5 * HEARTBEAT
RECENT = 5 * MINUTE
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
    ignored: int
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
    problems: list[str]


def running(summaries: list[Summary], now: int) -> list[Summary]:
    """Keep those who were heard of lately. One on the same port has replaced a killed one."""
    latest = {each.name: each for each in sorted(summaries, key=attrgetter("at"))}
    alive = (each for each in latest.values() if not each.stopped and now - each.at < GONE)
    return sorted(alive, key=attrgetter("name"))


def overview(
    summaries: list[Summary], latest_round: Round | None, problems: list[str], now: int
) -> Overview:
    alive = running(summaries, now)
    newest = max(alive, key=lambda each: (each.time or 0, each.at), default=None)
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
        ignored=sum(each.ignored for each in summaries),
        rejects=dict(sum((Counter(each.rejects) for each in summaries), Counter()).most_common()),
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
        problems=problems,
    )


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
