"""The `willbuy` command. Its modules import heavy libraries only once a command runs."""

import sys

import typer

from willbuy.cli import comparing, demo, files, home, kafka, status, training, worker
from willbuy.schemas.errors import WillbuyError

app = typer.Typer(
    help="Predict which of a shop's visitors will buy, and what.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (demo, worker, status, kafka, training, comparing, files, home):
    app.add_typer(group.commands)


def main() -> None:
    try:
        app(prog_name="willbuy")
    except (WillbuyError, OSError) as error:
        sys.exit(f"willbuy: {error}")
