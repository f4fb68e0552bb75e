"""The `schemas` command."""

from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.schemas.settings import Settings


@with_settings()
def schemas(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For one file a topic.")],
) -> None:
    """Write the JSON Schemas of all messages.

    Example: willbuy schemas docs/schemas
    """
    from willbuy.schemas.published import MESSAGES, json_schema

    folder.mkdir(parents=True, exist_ok=True)
    for topic in MESSAGES:
        (folder / f"{topic}.json").write_text(json_schema(topic), "utf-8")
        typer.echo(folder / f"{topic}.json")
