"""The `history` commands."""

from typing import Annotated

import typer

from willbuy.cli.command import Command, with_settings
from willbuy.cli.setting_groups import HOME
from willbuy.cli.table import print_table
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME, format_minute, format_period, parse_instant

history = typer.Typer(
    help="See what models are trained on, or take some of it out.\n\nExample: willbuy history list",
    no_args_is_help=True,
)


@history.command("list", cls=Command)
@with_settings(HOME)
def list_history(settings: Settings) -> None:
    """List the history's parts: each is what one retrain added.

    Example: willbuy history list
    """
    from willbuy.storage.history import History

    rows = []
    for part in History(settings).index.parts:
        chunks = part.chunks
        period = format_period((chunks[0].since, chunks[-1].until)) if chunks else "only late buys"
        rows.append([part.id, format_minute(part.added), f"{part.visits:,}", period, part.source])
    header = ["part", "added (UTC)", "visits", "last clicks", "source"]
    print_table(header, rows, "The history is empty. `willbuy retrain` adds to it.")


@history.command("drop", cls=Command)
@with_settings(HOME)
def drop(
    settings: Settings,
    parts: Annotated[
        list[str] | None, typer.Argument(help="Parts, by id or source; all if left out.")
    ] = None,
    since: Annotated[
        str | None, typer.Option("--from", help="Only visits with a last click from then on.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(help="Only visits with a last click before this.")
    ] = None,
) -> None:
    """Take parts or a period out of the history. Later models do without them.

    Example: willbuy history drop --from 2014-07-01 --until 2014-07-02
    """
    if not (parts or since or until):
        raise WillbuyError("Name a part, or a period with --from and --until.")
    period = (
        parse_instant(since) if since else MIN_TIME,
        parse_instant(until) if until else MAX_TIME,
    )

    from willbuy.storage.history import History

    with History(settings) as held:
        count = held.drop(parts or [], *period)
        held.commit()
    typer.echo(f"Dropped {count:,} visits. Run `willbuy retrain` for a model without them.")
