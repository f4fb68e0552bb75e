"""The `predict` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from willbuy.cli.command import check_out, with_settings
from willbuy.cli.progress import shown_steps
from willbuy.cli.setting_groups import HOME, INPUT
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, parse_instant

_Message = TypeVar("_Message")


@with_settings(HOME, INPUT)
def predict(
    settings: Settings,
    out: Annotated[Path, typer.Option(help="A .jsonl file, or .dat for the challenge's format.")],
    data: Annotated[
        list[Path] | None, typer.Argument(help="Log files, or a folder of them.")
    ] = None,
    archived: Annotated[
        bool,
        typer.Option("--history", help="Score the history's latest stream, in place of files."),
    ] = False,
    scores: Annotated[
        bool,
        typer.Option(
            "--scores", help="Write the live scores that a worker would, not predictions."
        ),
    ] = False,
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
    if archived == bool(data):
        raise WillbuyError("Give the files to score, or else --history.")

    if scores and (archived or out.suffix.lower() == ".dat"):
        raise WillbuyError("--scores takes log files, and writes a .jsonl file.")

    from willbuy.ingest.files.finding import find_logs
    from willbuy.ingest.files.reader import read_log
    from willbuy.offline.evaluation import predict as batch
    from willbuy.storage.registry import Registry

    if out.exists() and any(map(out.samefile, find_logs(data)[0] if data else ())):
        raise WillbuyError(f"{out} is one of the logs to score. Give another --out.")
    version, sizes = Registry(settings).load(model), list[int]()

    def counted(batches: Iterator[list[_Message]]) -> Iterator[list[_Message]]:
        for each in batches:
            sizes.append(len(each))
            yield each

    with shown_steps() as (say, progress):
        if not data:
            batch.write_predictions(out, counted(batch.predict_history(settings, version, start)))
        else:
            log = read_log(data, settings)
            say(log.report())
            chunks = log.chunks(lambda done: progress("Scoring", done))
            if scores:
                batch.write_scores(
                    out, counted(batch.predict_scores(settings, version, chunks, start))
                )
            else:
                batch.write_predictions(
                    out, counted(batch.predict(settings, version, chunks, start))
                )
    done = f"Wrote {sum(sizes):,} live scores" if scores else f"Scored {sum(sizes):,} visits"
    typer.echo(f"{done} with model {version.name} into {out}.")
