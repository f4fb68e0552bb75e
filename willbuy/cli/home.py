"""Commands that show and change the home."""

from typing import Annotated

import typer

from willbuy.cli.command import with_settings
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME, format_minute, format_period, parse_instant

commands = typer.Typer()
models = typer.Typer(
    help="List, show, promote and roll back model versions.\n\nExample: willbuy models list",
    no_args_is_help=True,
)
history = typer.Typer(
    help="See what models are trained on, or take some of it out.\n\nExample: willbuy history list",
    no_args_is_help=True,
)
commands.add_typer(models, name="models")
commands.add_typer(history, name="history")


@models.command("list")
@with_settings
def list_models(settings: Settings) -> None:
    """List the versions; * marks the one that serves.

    Example: willbuy models list
    """
    from willbuy.storage.registry import Registry

    registry = Registry(settings)
    current, rows = registry.pointer().current, []
    for name in registry.names():
        label = f"{'*' if name == current else ' '} {name}"
        try:
            manifest = registry.manifest(name)
        except WillbuyError:
            rows.append([label, "damaged", "", "", "", ""])
            continue
        notes, gate = manifest.notes, manifest.notes["verdict"]["passed"]
        facts = [notes["recipe"], f"{notes['visits']:,}", format_period(manifest.trained)]
        made = format_minute(manifest.created)
        rows.append([label, made, *facts, "passed" if gate else "refused"])
    header = ["  version", "made (UTC)", "recipe", "visits", "trained on", "gate"]
    _table(header, rows, "There is no model yet. Run `willbuy retrain`.")


@models.command()
@with_settings
def show(
    settings: Settings,
    version: Annotated[str | None, typer.Argument(help="The current one if left out.")] = None,
) -> None:
    """Check a version, and say how it was made and how well it did.

    Example: willbuy models show v3
    """
    import msgspec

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


@models.command()
@with_settings
def promote(settings: Settings, version: str) -> None:
    """Make a version the one that serves. Running workers swap to it.

    Example: willbuy models promote v3
    """
    from willbuy.storage.registry import Registry

    typer.echo(f"{Registry(settings).promote(version)} is now the current model.")


@models.command()
@with_settings
def rollback(settings: Settings) -> None:
    """Return to the version that served before the current one.

    Example: willbuy models rollback
    """
    from willbuy.storage.registry import Registry

    typer.echo(f"{Registry(settings).rollback()} is now the current model.")


@history.command("list")
@with_settings
def list_history(settings: Settings) -> None:
    """List the history's parts: each is what one retrain added.

    Example: willbuy history list
    """
    from willbuy.storage.history import History

    rows = []
    for part in History(settings).index.parts:
        chunks = part.chunks
        period = format_period((chunks[0].since, chunks[-1].until)) if chunks else "only late buys"
        rows.append([part.id, format_minute(part.added), f"{part.visits:,}", period, part.source])
    header = ["part", "added (UTC)", "visits", "last clicks", "source"]
    _table(header, rows, "The history is empty. `willbuy retrain` adds to it.")


@history.command()
@with_settings
def drop(
    settings: Settings,
    parts: Annotated[
        list[str] | None, typer.Argument(help="Parts, by id or source; all if left out.")
    ] = None,
    since: Annotated[
        str | None, typer.Option("--from", help="Only visits with a last click from then on.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(help="Only visits with a last click before this.")
    ] = None,
) -> None:
    """Take parts or a period out of the history. Later models do without them.

    Example: willbuy history drop --from 2014-07-01 --until 2014-07-02
    """
    if not (parts or since or until):
        raise WillbuyError("Name a part, or a period with --from and --until.")
    period = (
        parse_instant(since) if since else MIN_TIME,
        parse_instant(until) if until else MAX_TIME,
    )

    from willbuy.storage.history import History

    with History(settings) as held:
        count = held.drop(parts or [], *period)
        held.commit()
    typer.echo(f"Dropped {count:,} visits. Run `willbuy retrain` for a model without them.")


def _table(header: list[str], rows: list[list[str]], if_empty: str) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
    typer.echo("\n".join(lines) if rows else if_empty)
