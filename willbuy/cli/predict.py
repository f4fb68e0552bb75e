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
