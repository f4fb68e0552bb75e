"""Commands that talk to Kafka."""

import typer

commands = typer.Typer()
