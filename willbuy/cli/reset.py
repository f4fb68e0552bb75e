"""The `reset` command."""

from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import CONNECTION, HOME
from willbuy.schemas.settings import Settings


@with_settings(HOME, CONNECTION, "topic_prefix")
def reset(
    settings: Settings,
    discard: Annotated[
        bool, typer.Option("--discard", help="Do not move its visits into the history first.")
    ] = False,
) -> None:
    """End a stream that cannot go on. The next worker reads the topics anew, from --start.

    Models, the history and the shop's own topics stay.

    Example: willbuy reset
    """
    from willbuy.stream.session_log.reset import reset

    if (visits := reset(settings, discard=discard)) is None:
        typer.echo("There is no stream to end.")
        return
    if not discard:
        typer.echo(f"Moved {visits:,} visits into the history.")
    typer.echo(
        "The stream has ended. Run `willbuy retrain`, so that its visits stay in the counts."
    )
