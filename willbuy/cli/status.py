"""The `status` command."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import CONNECTION
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND, format_instant

if TYPE_CHECKING:
    from willbuy.stream.monitoring.overview import Overview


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
    import asyncio

    from willbuy.storage.home import home_id
    from willbuy.stream.monitoring.health import examine
    from willbuy.stream.session_log.manifest import read_manifest

    if not (manifest := asyncio.run(read_manifest(settings))):
        raise WillbuyError(
            "No worker is running, and none has run on this stream. Start one with "
            "`willbuy worker`, or check --brokers and --topic-prefix."
        )
    if not settings.home_path.is_dir() or manifest.home_id != home_id(settings):
        raise WillbuyError(
            f"This stream's workers have another home than {settings.home_path}. Set WILLBUY_HOME "
            "to the folder that they share."
        )
    overview = examine(settings, manifest.id)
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
            f"{seen.open_sessions:,} open sessions"
        )
        rows["Totals"] = (
            f"{seen.events:,} events, {sum(seen.rejects.values()):,} rejected, "
            f"{seen.ignored:,} of other types, {seen.predictions:,} predictions"
        )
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
    yield from [f"PROBLEM   {problem}" for problem in seen.problems] or ["All is well."]
