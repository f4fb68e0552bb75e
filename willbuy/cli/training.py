"""Commands that train."""

import typer

commands = typer.Typer()
