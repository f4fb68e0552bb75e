"""The `audience` command."""

from pathlib import Path
from typing import Annotated

import typer

from willbuy.cli.command import check_out, with_settings
from willbuy.cli.setting_groups import CONNECTION, INPUT, TOPICS
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant


@with_settings(INPUT, "home", "timeout", CONNECTION, TOPICS)
def audience(
    settings: Settings,
    out: Annotated[Path, typer.Option(help="A .csv for spreadsheets, or .jsonl for programs.")],
    since: Annotated[str, typer.Option(help="A duration or an ISO time.")] = "24h",
    top: Annotated[
        int | None, typer.Option(min=1, help="At most this many visitors, with the holdout.")
    ] = None,
    min_probability: Annotated[
        float | None, typer.Option(min=0, max=1, help="What counts as likely; else will_buy.")
    ] = None,
) -> None:
    """List who was likely to buy, left, and has not bought since.

    Example: willbuy audience --since 24h --top 500 --out audience.csv
    """
    check_out(out, ".csv", ".jsonl")

    import asyncio

    from willbuy.actions.audience import to_csv
    from willbuy.actions.audience_records import record_holdout
    from willbuy.storage.home import write_bytes
    from willbuy.stream.audience import read_audience

    chosen = asyncio.run(read_audience(settings, since, top, min_probability))
    record_holdout(settings, chosen)
    is_csv = out.suffix.lower() == ".csv"
    write_bytes(out, [to_csv(chosen.rows) if is_csv else chosen.rows.write_ndjson().encode()])
    wrote = (
        f"Wrote {len(chosen.rows):,} rows to {out}, from the {chosen.visits:,} visits "
        f"that ended since {format_instant(max(chosen.start, 0))}."
    )
    typer.echo("\n".join([wrote, *chosen.left_out()]), err=True)
