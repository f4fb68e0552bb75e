"""The `lift` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from willbuy.cli.command import with_settings
from willbuy.cli.progress import shown_steps
from willbuy.cli.setting_groups import CONNECTION, HOME, INPUT, TOPICS
from willbuy.cli.table import print_table
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, parse_instant

if TYPE_CHECKING:
    from willbuy.actions.lift import Comparison, Lift


@with_settings(HOME, "holdout", "live", INPUT, CONNECTION, TOPICS)
def lift(
    settings: Settings,
    data: Annotated[
        list[Path] | None, typer.Argument(help="Logs with buys; the stream if left out.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="When the action began, as an ISO time.")
    ] = None,
    above: Annotated[
        float | None, typer.Option(min=0, max=1, help="The probability at which the shop acted.")
    ] = None,
    audience: Annotated[
        Path | None, typer.Option(help="Or the list, from `willbuy audience`, that it acted on.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Give the figures as JSON.")] = False,
) -> None:
    """Compare the visitors whom the shop acted on with the holdout, over the 7 days after.

    Example: willbuy lift --since 2026-03-01 --above 0.2 --holdout 10%
    """
    if (above is None) == (audience is None):
        raise WillbuyError("Say whom the shop acted on: give --above, or else --audience.")
    if above is not None and not since:
        raise WillbuyError("Give --since, the time at which the shop began to act.")
    start = parse_instant(since) if since else MIN_TIME

    from willbuy.actions.lift import record_lift
    from willbuy.ingest.files.reader import read_log
    from willbuy.offline.lift import Source, lift_above, lift_of_audience

    with shown_steps() as (say, _):
        source = Source(settings, read_log(data, settings) if data else None, say)
        if source.log:
            say(source.log.report())
        if audience:
            found = lift_of_audience(source, audience, start)
        else:
            found = lift_above(source, above or 0, start)
    record_lift(settings, found)
    if as_json:
        typer.echo(msgspec.json.encode(found))
    else:
        _print(found)


def _print(found: "Lift") -> None:
    def row(name: str, figure: "Comparison", form: str) -> list[str]:
        (low, high), both = figure.interval, (figure.acted_on, figure.holdout)
        gain = [f"{figure.gain:+{form}}", f"{low:+{form}} to {high:+{form}}"]
        return [name, *(f"{each:{form}}" for each in both), *gain]

    groups = found.acted_on, found.holdout
    rows = [
        ["Visitors", *(f"{each.visitors:,}" for each in groups), "", ""],
        ["Orders", *(f"{each.orders:,}" for each in groups), "", ""],
        row("Share who ordered", found.order_rate, ".2%"),
    ]
    if found.revenue:
        rows.append(row("Revenue a visitor", found.revenue, ",.2f"))
    typer.echo(f"{found.selection}, over the 7 days after:\n")
    print_table(["", "Acted on", "Holdout", "Gain", "95% interval"], rows, "")
    typer.echo(f"\n{found.verdict}")
    if found.waiting:
        typer.echo(f"Visitors who wait, as their 7 days are not over: {found.waiting:,}.")
    if found.unpriced:
        typer.echo(f"Bought items that have no price, and add no revenue: {found.unpriced:,}.")
