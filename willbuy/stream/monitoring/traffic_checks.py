"""Find traffic that flows, and is misread or unlike what the model knows."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from willbuy.schemas.events import BUY, KINDS
from willbuy.schemas.times import HOUR, MINUTE, format_instant
from willbuy.stream.monitoring.findings import Problem
from willbuy.stream.monitoring.hourly import Hourly, departs
from willbuy.stream.monitoring.summaries import MIN_RECORDS, RECENT, Summary, newest_of

_MAX_REJECTED, _MIN_REJECTS = 0.05, 10
_MISSED_BUYERS = 20  # A night brings 40% of the usual rate: 8 missed by chance is 1 in 3,000.
_MISSED_CLICKS = 100  # Other events come in bursts, so this needs more.
_FIRST_RECORDS = 20  # of a stream that has never had an event
_MIN_SHARE = 0.001  # stands for the share of a kind that the model has never seen


def problems(summaries: list[Summary], alive: list[Summary], now: int) -> Iterator[Problem]:
    """`summaries` includes the workers that have stopped, so that a restart forgets nothing."""
    hourly, newest = Hourly.merged(each.hourly for each in summaries), newest_of(alive)
    yield from _no_events(alive)
    yield from _rejects(alive, now)
    yield from (no_buys := list(_no_buys(summaries, alive, hourly.buy_delay)))
    # A new stream's first visits to end are its shortest, and unlike the usual ones.
    if hourly.until - hourly.since >= newest.timeout // 4:
        yield from _event_mix(hourly, newest)
        if not no_buys:
            yield from _buy_rate(hourly)


def notes(summaries: list[Summary]) -> Iterator[str]:
    if delay := Hourly.merged(each.hourly for each in summaries).buy_delay:
        wait = f"{delay / HOUR:.1f} hours" if delay > 2 * HOUR else f"{delay // MINUTE} minutes"
        yield f"Many orders come after their visits have ended, so the checks wait {wait} for them."


def _no_events(alive: list[Summary]) -> Iterator[Problem]:
    def is_without_clicks(worker: Summary) -> bool:
        reads_clicks = any(each.owned and not each.is_buys for each in worker.partitions)
        is_first = not worker.totals.accepted and worker.records_since_click >= _FIRST_RECORDS
        return reads_clicks and (is_first or worker.missed_clicks >= _MISSED_CLICKS)

    if any(map(is_without_clicks, alive)):
        records = sum(each.records_since_click for each in alive)
        ignored = sum((Counter(each.ignored_types) for each in alive), Counter[str]())
        types = ", ".join(f"{name!r} ({count:,})" for name, count in ignored.most_common(3))
        yield Problem(
            "no_events",
            f"Records are read, and none of the last {records:,} became a click."
            + (f" Ignored most: {types}." if types else ""),
            "`willbuy check` shows how they are read. Name the product view with --click-types, "
            "or the tracker with --tracker.",
        )


def _rejects(alive: list[Summary], now: int) -> Iterator[Problem]:
    """Go by the last 5 minutes or, in a quiet shop, by enough of the last hour's records."""
    rejects = records = 0
    seconds = (second for each in alive for second in each.seconds)
    for second in sorted(seconds, key=attrgetter("at"), reverse=True):
        if now - second.at >= (RECENT if records >= MIN_RECORDS else HOUR):
            break
        rejects, records = rejects + second.rejects, records + second.records
    if rejects >= _MIN_REJECTS and rejects > _MAX_REJECTED * records:
        yield Problem(
            "many_rejects",
            f"Over 5% of records are rejected: {rejects:,} of the last {max(records, rejects):,}.",
            "See why with `willbuy tail rejects`.",
        )


def _no_buys(summaries: list[Summary], alive: list[Summary], delay: int) -> Iterator[Problem]:
    if any(each.is_buys and each.lag for summary in alive for each in summary.partitions):
        return  # The buys may be there, and not read yet.
    # Each worker sees a like share of the sessions. The one with the latest buy knows best.
    if not (busy := [each for each in alive if each.events]):
        return
    latest = max(busy, key=lambda each: (each.last_buy or 0, each.missed_buyers))
    missed = latest.missed_buyers * len(busy)
    last_buy = max(each.last_buy or 0 for each in summaries)
    if delay:  # The buys of the latest clicks are still to come.
        silence = max((latest.time or 0) - last_buy, delay)
        missed *= 1 - delay / silence
    if missed >= _MISSED_BUYERS:
        since = format_instant(last_buy) if last_buy else "the workers started"
        clicks = sum(each.clicks_since_buy for each in busy)
        yield Problem(
            "buys_stopped",
            f"Buys have stopped: none since {since}, in {clicks:,} clicks.",
            "Check what writes the buys topic.",
        )


def _event_mix(hourly: Hourly, newest: Summary) -> Iterator[Problem]:
    day = hourly.latest_day()
    changes = [
        f"{kind} events are in {found / day.visits:.1%} of the last day's {day.visits:,} visits, "
        f"and in {share:.1%} of those that {newest.model} was trained on"
        for kind, share in newest.kind_shares.items()
        if kind != KINDS[BUY].name  # Buys may come late, and have checks of their own.
        and departs(found := day.kinds.get(kind, 0), max(share, _MIN_SHARE) * day.visits)
        and max(share, found / day.visits) > 2 * _MIN_SHARE
    ]
    if changes:
        yield Problem(
            "event_mix_departs",
            f"The mix of events departs from the model's: {'; '.join(changes)}.",
            "If the shop has renamed an event, find it among the ignored types and name it with a "
            "setting such as --cart-types. If the change is meant, run `willbuy retrain`.",
        )


def _buy_rate(hourly: Hourly) -> Iterator[Problem]:
    day = hourly.latest_day_with_orders()
    if departs(buyers := day.buyers + day.late_buyers, day.expected):
        yield Problem(
            "buy_rate_departs",
            f"The predicted and the actual buy rate part: {day.expected / day.labelled:.2%} "
            f"predicted and {buyers / day.labelled:.2%} actual, of {day.labelled:,} visits.",
            "Check that all buys arrive, with their clicks' session ids. If they do, run `willbuy "
            "retrain`, or `willbuy models rollback` if this began with a new version.",
        )
