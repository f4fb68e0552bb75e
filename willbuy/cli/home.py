"""Commands that show and change the home."""

import typer

commands = typer.Typer()
