"""The `check` command."""

from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import CONNECTION, HOME, INPUT, TOPICS
from willbuy.schemas.settings import Settings


@with_settings(HOME, INPUT, TOPICS, CONNECTION)
def check(
    settings: Settings,
    data: Annotated[
        list[Path] | None, typer.Argument(help="Files, or a folder of them; else the topics.")
    ] = None,
) -> None:
    """Say how files or topics are read, and what looks wrong. It changes nothing.

    It exits with 1 if `retrain` would refuse the input.

    Example: willbuy check export/ --tracker ga4
    """
    from willbuy.offline.evaluation.check import check

    if not check(settings, data or [], typer.echo):
        raise typer.Exit(1)
