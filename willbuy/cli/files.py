"""Commands that work on files, with no broker."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from willbuy.cli.command import check_out, with_settings
from willbuy.cli.progress import shown_steps
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Prediction
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, parse_instant

commands = typer.Typer()

_say = functools.partial(typer.echo, err=True)


@commands.command()
@with_settings
def predict(
    settings: Settings,
    data: Annotated[list[Path], typer.Argument(help="Log files, or a folder of them.")],
    out: Annotated[Path, typer.Option(help="A .jsonl file, or .dat for the challenge's format.")],
    since: Annotated[
        str | None, typer.Option("--from", help="Only visits with a last click from then on.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A version, if not the current one.")] = None,
) -> None:
    """Score log files, with no broker.

    Example: willbuy predict yoochoose-test.dat --out submission.dat
    """
    start = parse_instant(since) if since else MIN_TIME
    check_out(out, ".jsonl", ".dat")

    from willbuy.ingest.files.finding import find_logs
    from willbuy.ingest.files.reader import read_log
    from willbuy.offline.evaluation.predict import predict, write_predictions
    from willbuy.storage.registry import Registry

    if out.exists() and any(map(out.samefile, find_logs(data)[0])):
        raise WillbuyError(f"{out} is one of the logs to score. Give another --out.")
    version, count = Registry(settings).load(model), 0
    with shown_steps() as (say, progress):
        log = read_log(data, settings)
        say(log.report())

        def batches() -> Iterator[list[Prediction]]:
            nonlocal count
            chunks = log.chunks(lambda done: progress("Scoring", done))
            for batch in predict(settings, version, chunks, start):
                count += len(batch)
                yield batch

        write_predictions(out, batches())
    typer.echo(f"Scored {count:,} visits with model {version.name} into {out}.")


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
    from willbuy.offline.evaluation import evaluate as evaluation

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
    """Write a synthetic shop in the YOOCHOOSE layout.

    It is dated from 1 April 2014 on.

    Example: willbuy generate shop/ --sessions 100000
    """
    for path in (folder / "clicks.dat", folder / "buys.dat"):
        if path.exists():
            raise WillbuyError(f"{path} exists. Remove it, or choose another folder.")
    from willbuy.demo import generate

    generate.generate(folder, sessions, seed, days=days)
    _say(f"Wrote {sessions:,} sessions to {folder / 'clicks.dat'} and {folder / 'buys.dat'}.")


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
