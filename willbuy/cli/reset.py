"""The `reset` command."""

from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.setting_groups import CONNECTION, HOME
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings


@with_settings(HOME, CONNECTION, "topic_prefix")
def reset(
    settings: Settings,
    discard: Annotated[
        bool, typer.Option("--discard", help="Do not move finished visits into the history first.")
    ] = False,
) -> None:
    """End a stream that cannot go on. The next worker reads the topics anew, from --start.

    Models, the history and the shop's own topics stay. Open visits are forgotten.

    Example: willbuy reset
    """
    import asyncio

    from willbuy.stream.session_log import reset as ending
    from willbuy.stream.session_log.archive import archive

    asyncio.run(ending.check_no_workers(settings))
    if not discard:
        try:
            part = archive(settings)
        except WillbuyError as error:
            raise WillbuyError(
                f"The stream's visits cannot be kept, so a reset needs --discard. {error}"
            ) from None
        typer.echo(f"Moved {part.visits if part else 0:,} finished visits into the history.")
    ended = asyncio.run(ending.reset(settings))
    advice = "The stream has ended. Run `willbuy retrain`, so that its visits stay in the counts."
    typer.echo(advice if ended else "There is no stream to end.")
