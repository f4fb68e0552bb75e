"""The `evaluate` command."""

import functools
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import INPUT
from willbuy.schemas.settings import Settings


@with_settings(INPUT, "timeout")
def evaluate(
    settings: Settings,
    predictions: Annotated[Path, typer.Argument(help="A .jsonl or .dat file from `predict`.")],
    truth: Annotated[list[Path], typer.Argument(help="A log with buys, or a solution file.")],
    sessions: Annotated[
        int | None, typer.Option(min=1, help="The number of all sessions, for a .dat file.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Judge predictions by what was bought.

    Example: willbuy evaluate predictions.jsonl shop/
    """
    from willbuy.offline.evaluation import evaluate as evaluation

    say = functools.partial(typer.echo, err=True)
    figures = evaluation.evaluate(predictions, truth, settings, sessions, say)
    if json:
        typer.echo(msgspec.json.encode(figures))
        return
    for name, value in msgspec.structs.asdict(figures).items():
        if value is not None:
            digits = 0 if isinstance(value, int) else 1 if name.endswith("score") else 4
            typer.echo(f"{name:<18}{value:>12,.{digits}f}")
