"""Commands that read or write logs and predictions."""

import typer

commands = typer.Typer()
