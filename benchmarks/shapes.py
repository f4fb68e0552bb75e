"""Time a worker on input of other shapes, and two workers against one.

python -m benchmarks.shapes
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import polars as pl

from benchmarks.throughput import Input, fill, run_once
from benchmarks.timing import willbuy
from willbuy.demo.broker import LocalBroker
from willbuy.demo.generate import generate
from willbuy.ingest.files.reader import Log, read_log
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, format_instant
from willbuy.stream.replay import send as replay
from willbuy.stream.replay.encoding import by_topic, encode

SHAPES = {
    "The usual": {},
    "Ten times the clicks a session": {"long_sessions": True},
    "A million items": {"items": 1_000_000},
    "UUIDs as ids": {"uuids": True},
    "48 partitions": {},
    "1% bad records": {},
    "A shop's own names, and nested other fields": {},
}


def fill_with_bad_records(settings: Settings, log: Log, start: int) -> Input:
    """Send one click in a hundred twice, the second time cut short."""

    def doubled(frame: pl.DataFrame, settings: Settings) -> dict[str, pl.DataFrame]:
        frames = by_topic(frame, settings)
        bad = frames["clicks"].gather_every(100).with_columns(item=pl.lit("<cut>"))
        return frames | {"clicks": pl.concat([frames["clicks"], bad]).sort("ts")}

    def cut(*given: object) -> list[bytes]:
        return [each.partition(b"<cut>")[0] for each in encode(*given)]

    with patch.multiple(replay, by_topic=doubled, encode=cut):
        return fill(settings, log, start, MAX_TIME)


def fill_with_other_fields(settings: Settings, log: Log, start: int) -> Input:
    """Write events as a shop's tracker might."""
    more = b',"page":{"path":"/shop/kettles","referrer":"search"},"locale":"en-GB"}'

    def reshaped(*given: object) -> list[bytes]:
        renamed = (each.replace(b'"item":', b'"productId":') for each in encode(*given))
        return [each[:-1] + more for each in renamed]

    with patch.multiple(replay, encode=reshaped):
        return fill(settings, log, start, MAX_TIME)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=500_000, help="a fifth to train on")
    sessions = parser.parse_args().sessions
    rows = []
    with tempfile.TemporaryDirectory() as name, LocalBroker(Path(name, "kafka")) as broker:
        for number, (shape, options) in enumerate(SHAPES.items()):
            folder = Path(name, "-".join(options) or "usual")
            partitions = 48 if "48" in shape else 4
            settings = Settings(
                brokers=broker.address, topic_prefix=f"{number}-", partitions=partitions
            )
            if made := not folder.exists():
                generate(
                    folder / "shop",
                    sessions // (10 if "long_sessions" in options else 1),
                    **options,
                )
            log = read_log([folder / "shop"], settings)
            split = log.first + (log.last - log.first) // 5
            if made:
                retrain = ["retrain", folder / "shop", "--until", format_instant(split)]
                command = willbuy(Settings(home=str(folder / "home")), *retrain)
                subprocess.run(command, check=True, capture_output=True)
            if "bad" in shape:
                given = fill_with_bad_records(settings, log, split)
            elif "own names" in shape:
                given = fill_with_other_fields(settings, log, split)
            else:
                given = fill(settings, log, split, MAX_TIME)
            rows.append((shape, run_once("willbuy", given, 1, folder)))
            if not number:
                rows.append(("The usual, two workers", run_once("willbuy", given, 2, folder, 2)))
    one, two = (run.events_a_cpu_second for _, run in rows[:2])
    print("| Input | A second | A CPU second | To the usual | Peak MB |\n|---|--:|--:|--:|--:|")
    for shape, run in rows:
        ratio = run.events_a_second / rows[0][1].events_a_second
        rates = f"{run.events_a_second:,.0f} | {run.events_a_cpu_second:,.0f}"
        print(f"| {shape} | {rates} | {ratio:.2f}× | {run.peak_megabytes:,.0f} |")
    print(f"A second worker repeats {one / two - 1:.0%} of the first one's work.")


if __name__ == "__main__":
    main()
