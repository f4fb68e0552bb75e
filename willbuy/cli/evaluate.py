"""The `evaluate` command."""

import functools
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import HOME, INPUT
from willbuy.cli.table import print_table
from willbuy.schemas.settings import Settings


@with_settings(HOME, INPUT)
def evaluate(
    settings: Settings,
    predictions: Annotated[Path, typer.Argument(help="A .jsonl or .dat file from `predict`.")],
    truth: Annotated[list[Path], typer.Argument(help="A log with buys, or a solution file.")],
    sessions: Annotated[
        int | None, typer.Option(min=1, help="The number of all sessions, for a .dat file.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Judge predictions, or live scores by click number, by what was bought.

    Example: willbuy evaluate predictions.jsonl shop/
    """
    from willbuy.offline.evaluation import evaluate as evaluation
    from willbuy.offline.evaluation.live_scores import LiveFigures, holds_scores

    say = functools.partial(typer.echo, err=True)
    figures = (
        evaluation.evaluate_scores(predictions, truth, settings, say)
        if holds_scores(predictions)
        else evaluation.evaluate(predictions, truth, settings, sessions, say)
    )
    if json:
        typer.echo(msgspec.json.encode(figures))
        return
    if isinstance(figures, LiveFigures):
        header = ["click", "scores", "buyers", "AUC", "buyers in top 10%", "predicted", "actual"]
        rows = [
            [click, f"{each.scores:,}", f"{each.buyers:,}", f"{each.auc:.3f}"]
            + [f"{share:.1%}" for share in (each.buyers_in_top_tenth, each.predicted, each.actual)]
            for click, each in figures.by_click.items()
        ]
        print_table(header, rows, "")
        return
    for name, value in msgspec.structs.asdict(figures).items():
        if value is not None:
            digits = 0 if isinstance(value, int) else 1 if name.endswith("score") else 4
            typer.echo(f"{name:<18}{value:>12,.{digits}f}")
