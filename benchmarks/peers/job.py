"""What the peers share: their arguments, and when a visit ends.

A peer keeps each open visit's clicks in its framework's durable keyed state, and publishes them at
the timeout. Neither framework has timers, so the last clicks' times are kept in memory, in order,
which spares a scan of the store. Clicks are stored as they came, which spares encoding them.
"""

import argparse
from collections import OrderedDict, defaultdict
from datetime import datetime

import msgspec

from willbuy.schemas.times import HOUR
from willbuy.stream.replay.marks import MARK_KEY, ReplayWatermark

TIMEOUT = HOUR


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in ("brokers", "clicks", "buys", "output", "state"):
        parser.add_argument(name)
    parser.add_argument("partitions", type=int)
    return parser.parse_args()


class Event(msgspec.Struct, gc=False):
    session: str
    ts: datetime
    item: str
    category: str = ""


decode = msgspec.json.Decoder(Event).decode


def time_of(click: bytes) -> int:
    return round(decode(click).ts.timestamp() * 1000)


class Timeouts:
    """Each partition's open sessions, the one that has been quiet longest first."""

    def __init__(self) -> None:
        self._lasts: dict[int, OrderedDict[bytes, int]] = defaultdict(OrderedDict)

    def ended_by(self, partition: int, key: bytes, value: bytes) -> list[bytes]:
        """Note a record, and give the sessions whose visit ended before it."""
        lasts, ended = self._lasts[partition], []
        now = ReplayWatermark.decode(value).time if key == MARK_KEY else time_of(value)
        while lasts and next(iter(lasts.values())) + TIMEOUT <= now:
            ended.append(lasts.popitem(last=False)[0])
        if key != MARK_KEY:
            lasts[key] = now
            lasts.move_to_end(key)
        return ended


def appended(clicks: bytes | None, click: bytes) -> bytes:
    return clicks + b"\n" + click if clicks else click


def message(session: bytes, clicks: bytes) -> bytes:
    """Write a visit under the id that willbuy gives it."""
    each = clicks.split(b"\n")
    return b'{"id":"%s@%d","clicks":[%s]}' % (session, time_of(each[0]), b",".join(each))
