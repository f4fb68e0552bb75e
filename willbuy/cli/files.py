"""Commands that read or write logs and predictions."""

import functools
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from willbuy.cli.command import with_settings
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant, wall_clock

commands = typer.Typer()

_say = functools.partial(typer.echo, err=True)


@commands.command()
@with_settings
def evaluate(
    settings: Settings,
    predictions: Annotated[Path, typer.Argument(help="A .jsonl or .dat file from `predict`.")],
    truth: Annotated[list[Path], typer.Argument(help="A log with buys, or a solution file.")],
    sessions: Annotated[
        int | None, typer.Option(min=1, help="The number of all sessions, for a .dat file.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Judge predictions by what was bought.

    Example: willbuy evaluate predictions.jsonl shop/
    """
    from willbuy.offline import evaluation

    figures = evaluation.evaluate(predictions, truth, settings, sessions, _say)
    if json:
        typer.echo(msgspec.json.encode(figures))
        return
    for name, value in msgspec.structs.asdict(figures).items():
        if value is not None:
            digits = 0 if isinstance(value, int) else 1 if name.endswith("score") else 4
            typer.echo(f"{name:<18}{value:>12,.{digits}f}")


@commands.command()
def generate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For clicks.dat and buys.dat.")],
    sessions: Annotated[int, typer.Option(min=1, help="YOOCHOOSE has 9249729.")],
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same files.")] = 0,
    days: Annotated[
        int | None, typer.Option(min=1, max=3650, help="14 to 183 by default, by the sessions.")
    ] = None,
) -> None:
    """Write a synthetic shop in the YOOCHOOSE layout, dated from April 2014.

    Example: willbuy generate shop/ --sessions 100000
    """
    for path in (folder / "clicks.dat", folder / "buys.dat"):
        if path.exists():
            raise WillbuyError(f"{path} exists. Remove it, or choose another folder.")
    from willbuy.offline import generate

    generate.generate(folder, sessions, seed, days=days)
    _say(f"Wrote {sessions:,} sessions to {folder / 'clicks.dat'} and {folder / 'buys.dat'}.")


@commands.command()
@with_settings
def audience(
    settings: Settings,
    out: Annotated[Path, typer.Option(help="A .csv for spreadsheets, or .jsonl for programs.")],
    since: Annotated[str, typer.Option(help="A duration or an ISO time.")] = "24h",
    top: Annotated[int | None, typer.Option(min=1, help="At most this many rows.")] = None,
    min_probability: Annotated[
        float | None, typer.Option(min=0, max=1, help="What counts as likely; else will_buy.")
    ] = None,
) -> None:
    """List who was likely to buy, left, and has not bought since.

    Example: willbuy audience --since 24h --top 500 --out audience.csv
    """
    import asyncio

    from willbuy.offline.audience import choose, write_audience
    from willbuy.stream.audience import read_recent

    recent = asyncio.run(read_recent(settings, since, wall_clock()))
    chosen = choose(recent.visits, recent.seen, settings.timeout_ms, top, min_probability)
    write_audience(out, chosen)
    _say(
        f"Wrote {len(chosen):,} rows to {out}, from the {len(recent.visits):,} visits "
        f"that ended since {format_instant(max(recent.start, 0))}."
    )


@commands.command()
def schemas(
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
