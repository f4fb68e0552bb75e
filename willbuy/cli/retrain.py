"""The `retrain` command."""

import functools
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.logging_setup import set_up_logging
from willbuy.cli.progress import shown_steps
from willbuy.cli.setting_groups import CONNECTION, HOME, INPUT, RETRAINING
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, SECOND, format_duration, parse_duration, parse_instant

if TYPE_CHECKING:
    from willbuy.offline.retraining.rounds import Retraining
    from willbuy.storage.rounds import Result

RECIPES = "default, paper, paper-gbm, paper-nn, paper-nn-plain or paper-nn-pruned"


@with_settings(HOME, INPUT, RETRAINING, CONNECTION, "topic_prefix")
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
    no_promote: Annotated[
        bool, typer.Option("--no-promote", help="Publish and judge it, but do not let it serve.")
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
    period = None if every is None else parse_duration(every)
    if period is not None:
        if period < SECOND:
            raise WillbuyError("--every must be at least 1s.")
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: sys.exit(0))

    from willbuy.offline.retraining.rounds import Retraining

    retraining = Retraining(
        settings, data or [], recipe, limit, seed, thresholds_only, no_promote, period is not None
    )
    if period is None:
        _once(retraining)
    else:
        _repeat(retraining, period)


def _once(retraining: "Retraining") -> None:
    outcome, why, version = _round(retraining)
    if outcome == "refused":
        raise WillbuyError(
            f"{version} was published but not promoted: it was refused. {why} "
            f"To serve it anyway, run `willbuy models promote {version}`."
        )
    if outcome == "held":
        typer.echo(
            f"{version} passed the gate, and was not promoted. {why} Look at it with `willbuy "
            f"models show {version}`, and serve it with `willbuy models promote {version}`."
        )
    else:
        typer.echo(f"{version} is now the current model. {why}")


def _repeat(retraining: "Retraining", period: int) -> None:
    from willbuy.offline.retraining.schedule import repeat

    typer.echo(f"Retraining now, and then every {format_duration(period)}.")
    try:
        repeat(retraining.settings, period, functools.partial(_round, retraining), typer.echo)
    except SystemExit:
        typer.echo("Stopped.")


def _round(retraining: "Retraining") -> "Result":
    set_up_logging(retraining.settings)  # A scheduled round is a new process.
    with shown_steps() as (say, progress):
        result, summary = retraining.run(say, progress)
    if summary:
        typer.echo(summary)
    return result
