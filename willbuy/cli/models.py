"""The `models` commands."""

from typing import Annotated

import msgspec
import typer

from willbuy.cli.command import Command, with_settings
from willbuy.cli.setting_groups import HOME
from willbuy.cli.table import print_table
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_minute, format_period

models = typer.Typer(
    help="List, show, promote and roll back model versions.\n\nExample: willbuy models list",
    no_args_is_help=True,
)


@models.command("list", cls=Command)
@with_settings("home")
def list_models(settings: Settings) -> None:
    """List the versions, and when each was promoted or rolled back. * marks the one that serves.

    Example: willbuy models list
    """
    from willbuy.storage.registry import Registry

    registry = Registry(settings)
    pointer, rows = registry.pointer(), []
    for name in registry.names():
        label = f"{'*' if name == pointer.current else ' '} {name}"
        moves = "; ".join(
            f"{move.action} {format_minute(move.at)} by {move.by}"
            for move in pointer.moves
            if move.version == name
        )
        try:
            manifest = registry.manifest(name)
        except WillbuyError:
            rows.append([label, "damaged", "", "", "", "", moves])
            continue
        notes, made = manifest.notes, format_minute(manifest.created)
        facts = [notes["recipe"], f"{notes['visits']:,}", format_period(manifest.trained)]
        gate = "passed" if notes["verdict"]["passed"] else "refused"
        rows.append([label, made, *facts, gate, moves])
    header = ["  version", "made (UTC)", "recipe", "visits", "trained on", "gate", "serving"]
    print_table(header, rows, "There is no model yet. Run `willbuy retrain`.")


@models.command("show", cls=Command)
@with_settings(HOME)
def show(
    settings: Settings,
    version: Annotated[str | None, typer.Argument(help="The current one if left out.")] = None,
) -> None:
    """Check a version, and say how it was made and how well it did.

    Example: willbuy models show v3
    """
    from willbuy.offline.training.trial import TrainingRecord
    from willbuy.storage.registry import Registry

    registry = Registry(settings)
    found = registry.load(version)
    notes = msgspec.convert(found.manifest.notes, TrainingRecord)
    state = "serves" if found.name == registry.pointer().current else "does not serve"
    typer.echo(f"{found.name} {state}. It was made at {format_minute(found.manifest.created)} UTC.")
    typer.echo(f"Trained on {format_period(found.manifest.trained)}.\n{notes.summary()}")
    typer.echo(f"Gate: {'passed' if notes.verdict.passed else 'refused'}. {notes.verdict.why}")
    typer.echo(f"Report: {found.folder.absolute() / 'report.html'}")


@models.command("promote", cls=Command)
@with_settings(HOME)
def promote(settings: Settings, version: str) -> None:
    """Make a version the one that serves. Running workers swap to it.

    Example: willbuy models promote v3
    """
    from willbuy.storage.registry import Registry

    typer.echo(f"{Registry(settings).promote(version)} is now the current model.")


@models.command("rollback", cls=Command)
@with_settings(HOME)
def rollback(settings: Settings) -> None:
    """Return to the version that served before the current one.

    Example: willbuy models rollback
    """
    from willbuy.storage.registry import Registry

    typer.echo(f"{Registry(settings).rollback()} is now the current model.")
