"""The `generate` command."""

from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings


@with_settings()
def generate(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For clicks.dat and buys.dat.")],
    sessions: Annotated[int, typer.Option(min=1, help="YOOCHOOSE has 9249729.")],
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same files.")] = 0,
    days: Annotated[
        int | None, typer.Option(min=1, max=3650, help="14 to 183 by default, by the sessions.")
    ] = None,
) -> None:
    """Write a synthetic shop in the YOOCHOOSE layout.

    It is dated from 1 April 2014 on.

    Example: willbuy generate shop/ --sessions 100000
    """
    clicks, buys = folder / "clicks.dat", folder / "buys.dat"
    for path in (clicks, buys):
        if path.exists():
            raise WillbuyError(f"{path} exists. Remove it, or choose another folder.")
    from willbuy.demo import generate

    generate.generate(folder, sessions, seed, days=days)
    typer.echo(f"Wrote {sessions:,} sessions to {clicks} and {buys}.", err=True)
