"""Read the events and blocks that release 0.1 stored.

Its workers have published visits from these blocks, so they must give the same visits today.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from willbuy.engine.sessions.events import Events, Rows
from willbuy.engine.sessions.watermark import Idle, OffsetRange, Watermark
from willbuy.schemas.events import BUY
from willbuy.schemas.times import MIN_TIME

_TEXTS = ("session", "item", "category", "user")
_NUMBERS = np.dtype(
    {
        "names": ["ts", "price", "quantity", "kind", "labelled"],
        "formats": ["<i8", "<f4", "<f4", "u1", "?"],
        "offsets": [0, 40, 44, 52, 53],
        "itemsize": 56,
    }
)


def events(stored: Mapping[str, bytearray]) -> Events:
    rows = np.frombuffer(stored["rows"], _NUMBERS)
    numbers = {name: rows[name] for name in _NUMBERS.names or ()}
    return Events.of(bytes(stored["text"]), len(rows), _TEXTS, **numbers)


def reads(stored: Mapping[str, bytearray]) -> tuple[list[OffsetRange], list[Idle]]:
    """Give a block's ranges and idle partitions. An `until` is still a time of the wall clock."""
    ranges, idle = [], []
    for read in msgspec.msgpack.decode(stored["reads"]):
        source, start, stop, size, _, reached, sent, mark, replaying, idle_at = read
        if idle_at is None:
            times = reached, reached, sent  # Buys moved time as clicks did.
            ranges.append(OffsetRange(source, start, stop, size, *times, mark, replaying))
        else:
            idle.append(Idle(source, stop, idle_at))
    return ranges, idle


def keep_old_times(watermark: Watermark, rows: Rows, idle: list[Idle]) -> None:
    """Adjust a block's admitted rows and idle partitions to the rules that it was written under."""
    was_taken = (rows["kind"] != BUY) & (rows["ts"] + watermark.timeout >= watermark.time)
    rows["known"][was_taken] = rows["ts"][was_taken]
    watermark.newest_click = max(watermark.newest_click, int(rows["ts"].max(initial=MIN_TIME)))
    for each in idle:
        each.until = watermark.reached + max(each.until - watermark.sent, 0)
