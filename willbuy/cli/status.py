"""The `status` command."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import CONNECTION
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND, format_instant

if TYPE_CHECKING:
    from willbuy.stream.monitoring.overview import Overview

_LISTED = 8


@with_settings("home", CONNECTION, "topic_prefix", "patience")
def status(
    settings: Settings,
    as_json: Annotated[
        bool, typer.Option("--json", help="Give all that the dashboard shows.")
    ] = False,
) -> None:
    """Say whether the workers and the retrainer are well. Exit with 1 if not.

    Example: willbuy status --brokers kafka-1:9092
    """
    from willbuy.stream.monitoring.inquiry import inquire

    overview = inquire(settings)
    typer.echo(msgspec.json.encode(overview) if as_json else "\n".join(_lines(overview)))
    raise typer.Exit(1 if overview.problems else 0)


def _lines(seen: "Overview") -> Iterator[str]:
    def ago(instant: int) -> str:
        age, units = max(seen.at - instant, 0), {"d": DAY, "h": HOUR, "m": MINUTE}
        unit, size = next((each for each in units.items() if age >= 2 * each[1]), ("s", SECOND))
        return f"{age // size}{unit} ago"

    rows = {}
    if seen.workers:
        names = (each.name + ("" if each.is_ready else " (joining)") for each in seen.workers)
        rows["Workers"] = f"{len(seen.workers)}: {', '.join(names)}"
        rows["Traffic"] = (
            f"{seen.events_a_second:,.0f} events a second, lag {seen.lag:,}, "
            f"{seen.open_sessions:,} open visits"
        )
        rows["Totals"] = (
            f"{seen.events:,} events, {sum(seen.rejects.values()):,} rejected, "
            f"{seen.ignored:,} ignored, {seen.predictions:,} predictions"
        )
        totals = seen.totals
        rows["Arrivals"] = (
            f"{totals.late:,} late, {totals.corrected:,} corrected from the future, "
            f"{totals.backfilled:,} backfilled, {totals.repeated:,} repeated, "
            f"{totals.stray_context:,} pages and steps in no visit"
        )
        rows["Rejected"], rows["Ignored"] = _counts(seen.rejects), _counts(seen.ignored_types)
        rows["Emptied"] = _counts(seen.emptied)
        times = (("event time", seen.time), ("last buy", seen.last_buy))
        rows["Time"] = ", ".join(f"{name} {format_instant(at)}" for name, at in times if at)
        rows["Model"] = "none yet: run `willbuy retrain`"
        if seen.model and seen.model_created:
            rows["Model"] = f"{seen.model}, trained {ago(seen.model_created)}"
        if seen.visits:
            rows["Buy rate"] = f"{seen.predicted:.2%} predicted, {seen.actual:.2%} actual"
    if seen.round:
        rows["Retrain"] = f"{seen.round.outcome} {ago(seen.round.at)}. {seen.round.why}"
    yield from (f"{name:<9} {text}" for name, text in rows.items() if text)
    yield from (f"Note      {note}" for note in seen.notes)
    for problem in seen.problems:
        yield f"PROBLEM   {problem.cause} {problem.remedy} [{problem.code}]"
    if not seen.problems:
        yield "All is well."


def _counts(counts: dict[str, int]) -> str:
    """The names may be a producer's own, so control characters are written out."""
    names = [f"{count:,} {repr(name)[1:-1]}" for name, count in counts.items()]
    more = [f"{len(names) - _LISTED} more in --json"] if len(names) > _LISTED else []
    return ", ".join(names[:_LISTED] + more)
