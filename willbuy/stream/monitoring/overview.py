"""All workers' summaries as one picture of the stream."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from willbuy.actions.lift import Lift
from willbuy.engine.models.challenge import challenge_score
from willbuy.engine.sessions.timeline import Totals
from willbuy.schemas.events import BUY, KINDS
from willbuy.schemas.times import SECOND
from willbuy.storage.rounds import Round
from willbuy.stream.monitoring.findings import Problem, Verdict
from willbuy.stream.monitoring.hourly import Hourly
from willbuy.stream.monitoring.live_quality import Outcomes, Quality
from willbuy.stream.monitoring.summaries import RECENT, Replay, Summary, newest_of, running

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
    score: float | None = None  # None where orders come late
    max_score: float | None = None
    swaps: list[str] = []  # the models that began to serve


class Share(msgspec.Struct):
    """Of the visits that hold an event of a kind."""

    kind: str
    latest_day: float
    trained: float | None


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
    replay: Replay | None
    last_record: int | None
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
    in_sample: int  # predictions that the quality figures leave out
    unlabelled: int
    buy_delay: int  # how long the buy rates wait for orders that come late
    event_mix: list[Share]
    has_holdout: bool
    lift: Lift | None
    problems: list[Problem]
    notes: list[str]


def overview(
    summaries: list[Summary],
    latest_round: Round | None,
    verdict: Verdict,
    now: int,
    lift: Lift | None = None,
) -> Overview:
    alive = running(summaries, now)
    newest = newest_of(alive) if alive else None
    ignored_types = _largest_first(each.ignored_types for each in summaries)
    quality = Quality.merged(each.quality for each in summaries)
    hourly, moments = Hourly.merged(each.hourly for each in summaries), _moments(summaries, now)
    periods = _periods_with_late_orders(hourly) if hourly.buy_delay else _periods(quality)
    if hourly.buy_delay:
        day = hourly.latest_day_with_orders()
        total = Outcomes(day.labelled, day.expected, day.buyers + day.late_buyers)
    else:
        total = quality.total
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
        replay=newest.replay if newest else None,
        last_record=max(filter(None, (each.last_record for each in summaries)), default=None),
        last_buy=max(filter(None, (each.last_buy for each in summaries)), default=None),
        last_prediction=max(filter(None, (e.last_prediction for e in summaries)), default=None),
        model=newest.model if newest else None,
        model_created=newest.model_created if newest else None,
        round=latest_round,
        visits=total.visits,
        predicted=total.expected / total.visits if total.visits else None,
        actual=total.buyers / total.visits if total.visits else None,
        moments=moments,
        periods=periods,
        in_sample=sum(each.in_sample for each in summaries),
        unlabelled=sum(each.unlabelled for each in summaries),
        buy_delay=hourly.buy_delay,
        event_mix=_event_mix(hourly, newest.kind_shares if newest else {}),
        has_holdout=any(each.has_holdout for each in alive),
        lift=lift,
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


def _event_mix(hourly: Hourly, trained: dict[str, float]) -> list[Share]:
    day = hourly.latest_day()
    return [
        Share(kind.name, day.kinds.get(kind.name, 0) / day.visits, trained.get(kind.name))
        for kind in KINDS
        if day.visits and kind.code != BUY and (kind.name in day.kinds or trained.get(kind.name))
    ]


def _periods_with_late_orders(hourly: Hourly) -> list[Period]:
    return [
        Period(start, visits, hour.expected / visits, (hour.buyers + hour.late_buyers) / visits)
        for start, hour in sorted(hourly.hours_with_orders().items())
        if (visits := hour.labelled)
    ]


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
