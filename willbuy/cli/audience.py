"""The `audience` command."""

from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import check_out, with_settings
from willbuy.cli.setting_groups import CONNECTION, INPUT, TOPICS
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant, wall_clock


@with_settings(INPUT, "timeout", CONNECTION, TOPICS)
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
    check_out(out, ".csv", ".jsonl")

    import asyncio

    from willbuy.actions.audience import choose, write_audience
    from willbuy.stream.audience import read_recent

    recent = asyncio.run(read_recent(settings, since, wall_clock()))
    chosen = choose(recent.visits, recent.seen, settings.timeout_ms, top, min_probability)
    write_audience(out, chosen)
    typer.echo(
        f"Wrote {len(chosen):,} rows to {out}, from the {len(recent.visits):,} visits "
        f"that ended since {format_instant(max(recent.start, 0))}.",
        err=True,
    )
