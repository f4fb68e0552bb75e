"""The retrain command."""

from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.retraining import Retraining
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, parse_duration, parse_instant

commands = typer.Typer()

RECIPES = "default, paper, paper-gbm, paper-nn, paper-nn-plain or paper-nn-pruned"


@commands.command()
@with_settings
def retrain(
    settings: Settings,
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="Log files or folders; the stream's finished visits if none."),
    ] = None,
    recipe: Annotated[str, typer.Option(help=f"{RECIPES}.")] = "default",
    until: Annotated[
        str | None, typer.Option(help="Add and train on visits with a last click before this.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31, help="The same seed gives the same model.")
    ] = 0,
    thresholds_only: Annotated[
        bool,
        typer.Option("--thresholds-only", help="Only tune the current model, on newer visits."),
    ] = False,
    every: Annotated[
        str | None, typer.Option(help="Keep running, and start a round this often, like 6h.")
    ] = None,
) -> None:
    """Train a model, and promote it if it passes the gate.

    The data is added to the history first.

    Example: willbuy retrain shop/ --until 2014-09-01

    Example: willbuy retrain --every 6h
    """
    limit = parse_instant(until) if until else MAX_TIME
    retraining = Retraining(settings, data or [], recipe, limit, seed, thresholds_only)
    if every is None:
        retraining.once()
    else:
        retraining.repeat(parse_duration(every))
