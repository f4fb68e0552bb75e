"""Commands that train."""

from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.progress import shown_steps
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import FOREVER, parse_instant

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
) -> None:
    """Add data to the history, train a model, and promote it if it passes the gate.

    Example: willbuy retrain shop/ --until 2014-09-01
    """
    from willbuy.offline import retrain
    from willbuy.offline.training.recipes import recipe_named

    limit = parse_instant(until) if until else FOREVER
    if not data:
        from willbuy.stream.archive import archive

        recipe_named(recipe)
        archive(settings)
    with shown_steps() as (say, progress):
        outcome = retrain.retrain(
            settings,
            data or (),
            recipe,
            limit,
            seed=seed,
            thresholds_only=thresholds_only,
            say=say,
            progress=progress,
        )
    typer.echo(outcome.notes.summary())
    if not outcome.notes.verdict.passed:
        raise WillbuyError(
            f"{outcome.version} was published but not promoted. {outcome.notes.verdict.why} "
            f"To serve it anyway, run `willbuy models promote {outcome.version}`."
        )
    typer.echo(f"{outcome.version} is now the current model. {outcome.notes.verdict.why}")
