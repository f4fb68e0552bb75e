"""Commands that score."""

import typer

commands = typer.Typer()
