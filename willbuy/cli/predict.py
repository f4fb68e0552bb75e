"""The `predict` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import check_out, with_settings
from willbuy.cli.progress import shown_steps
from willbuy.cli.setting_groups import HOME, INPUT
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Prediction
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, parse_instant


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

    from willbuy.ingest.files.finding import find_logs
    from willbuy.ingest.files.reader import read_log
    from willbuy.offline.evaluation.predict import predict, predict_history, write_predictions
    from willbuy.storage.registry import Registry

    if out.exists() and any(map(out.samefile, find_logs(data)[0] if data else ())):
        raise WillbuyError(f"{out} is one of the logs to score. Give another --out.")
    version, count = Registry(settings).load(model), 0
    with shown_steps() as (say, progress):
        if data:
            log = read_log(data, settings)
            say(log.report())
            chunks = log.chunks(lambda done: progress("Scoring", done))
            made = predict(settings, version, chunks, start)
        else:
            made = predict_history(settings, version, start)

        def batches() -> Iterator[list[Prediction]]:
            nonlocal count
            for batch in made:
                count += len(batch)
                yield batch

        write_predictions(out, batches())
    typer.echo(f"Scored {count:,} visits with model {version.name} into {out}.")
