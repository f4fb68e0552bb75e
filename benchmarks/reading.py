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


def as_segment_call(number: int, event: dict) -> dict:
    """Give a call of about 900 bytes. Two in three are page calls."""
    path = f"/products/{event['item']}"
    page = {"path": path, "referrer": "https://www.google.com/", "search": "?utm_source=google"}
    page |= {
        "title": "A product | The shop",
        "url": f"https://shop.example{path}?utm_source=google",
    }
    context = {
        "ip": "192.0.2.17",
        "library": {"name": "analytics.js", "version": "next-1.75.0"},
        "locale": "en-GB",
        "campaign": {"source": "google", "medium": "cpc", "name": "spring"},
        "page": page,
        "userAgent": "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 "
        "(KHTML, like Gecko) Chrome/122.0.0.0 Safari/537.36",
    }
    call = {"type": "page", "properties": page}
    if not number % 3:
        product = {"product_id": event["item"], "sku": f"S{event['item']}", "name": "A product"}
        product |= {"category": event["category"], "brand": "Acme", "price": 18.99, "quantity": 1}
        call = {"type": "track", "event": "Product Viewed", "properties": product}
    return call | {
        "anonymousId": f"{event['session']:0>8}-5e1f-4c1b-9a55-0c2f6b1d7e42",
        "userId": None,
        "messageId": f"ajs-next-{number:032x}",
        "context": context,
        **dict.fromkeys(("timestamp", "sentAt", "receivedAt"), event["ts"]),
    }


def shapes_of(events: pl.DataFrame) -> dict[str, tuple[dict, list[bytes]]]:
    """Give the settings and the values of each shape."""
    iso = pl.from_epoch("ts", "ms").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
    own = events.select("session", iso, "item", "category").to_dicts()
    nested = [
        {"context": {"visit": each["session"]}, "time": each["ts"], "sku": each["item"]}
        for each in own
    ]
    shapes = {
        "own messages": ({}, own),
        "1% bad": ({}, [each if at % 100 != 50 else {"ts": 1} for at, each in enumerate(own)]),
        "extra fields": ({}, [each | {"title": "Home", "seen": [1, 2]} for each in own]),
        "a shop's own": ({"session_field": "context.visit"}, nested),
        "Segment": ({"tracker": "segment"}, [as_segment_call(*each) for each in enumerate(own)]),
    }
    encode = msgspec.json.encode
    return {name: (flags, list(map(encode, each))) for name, (flags, each) in shapes.items()}


def time_decoder(events: pl.DataFrame) -> None:
    for shape, (flags, values) in shapes_of(events).items():
        decoder = Decoder(Settings(**flags))
        decoder.decode(values, "clicks")
        for size, calls in ((1, 500), (100, 200), (10_000, 10)):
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
