"""Time the log reader and the topic decoder.

python benchmarks/reading.py --sessions 9249729
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import msgspec
import polars as pl

from willbuy.demo.generate import generate
from willbuy.ingest.decoding import Decoder
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.settings import Settings


def time_reader(folder: Path) -> pl.DataFrame:
    start = time.process_time()
    log = read_log([folder], Settings())
    read = time.process_time()
    size = sum(map(len, log.chunks()))
    merged = time.process_time()
    assert size == log.size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{size:,} events: {read - start:.1f} CPU s to read, {merged - read:.1f} for each pass")
    print(f"{size / (merged - start):,.0f} events a CPU second, peak memory {peak:.2f} GB")
    return next(log.frames()).head(50_000)


def time_decoder(events: pl.DataFrame) -> None:
    iso = pl.from_epoch("ts", "ms").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
    own = events.select("session", iso, "item", "category").to_dicts()
    shapes = {
        "own messages": own,
        "1% bad": [each if at % 100 != 50 else {"ts": 1} for at, each in enumerate(own)],
        "extra fields": [each | {"page": "/home", "seen": [1, 2]} for each in own],
        "a shop's own": [
            {"context": {"visit": each["session"]}, "time": each["ts"], "sku": each["item"]}
            for each in own
        ],
    }
    decoder = Decoder(Settings(session_field="context.visit"))
    for shape, messages in shapes.items():
        values: list[bytes | None] = list(map(msgspec.json.encode, messages))
        decoder.decode(values, "clicks")
        for size, calls in ((1, 200), (100, 200), (len(values), 10)):
            start = time.process_time()
            for _ in range(calls):
                decoder.decode(values[:size], "clicks")
            each = (time.process_time() - start) / calls / size * 1e6
            print(f"{shape:<14} batches of {size:>6,}: {each:8.2f} CPU µs a record")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1_000_000)
    parser.add_argument("--data", type=Path, help="a folder of logs, in place of generated ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.data:
            generate(Path(scratch), arguments.sessions)
        time_decoder(time_reader(arguments.data or Path(scratch)))
