"""The `willbuy` command. Its modules import heavy libraries only once a command runs."""

import sys
from typing import Annotated

import typer

from willbuy.cli.audience import audience
from willbuy.cli.broker import broker
from willbuy.cli.check import check
from willbuy.cli.command import Command
from willbuy.cli.compare import compare
from willbuy.cli.demo import demo
from willbuy.cli.evaluate import evaluate
from willbuy.cli.generate import generate
from willbuy.cli.history import history
from willbuy.cli.lift import lift
from willbuy.cli.models import models
from willbuy.cli.predict import predict
from willbuy.cli.replay import replay
from willbuy.cli.reset import reset
from willbuy.cli.retrain import retrain
from willbuy.cli.schemas import schemas
from willbuy.cli.status import status
from willbuy.cli.tail import tail
from willbuy.cli.worker import worker
from willbuy.schemas.errors import WillbuyError

COMMANDS = (
    demo,
    worker,
    reset,
    status,
    broker,
    replay,
    tail,
    audience,
    lift,
    check,
    retrain,
    compare,
    predict,
    evaluate,
    generate,
    schemas,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in COMMANDS:
    app.command(cls=Command)(command)
app.add_typer(models, name="models")
app.add_typer(history, name="history")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"willbuy {version('willbuy')}")
        raise typer.Exit


@app.callback()
def _willbuy(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Predict which of a shop's visitors will buy, and what."""


def main() -> None:
    try:
        app(prog_name="willbuy")
    except (WillbuyError, OSError) as error:
        sys.exit(f"willbuy: {error}")
