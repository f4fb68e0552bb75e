"""The records with which a replay moves its stream's time."""

from typing import Final, Literal

import msgspec

MARK_KEY: Final = b"\0willbuy.mark"
"""No session id holds a NUL character."""


class ReplayWatermark(msgspec.Struct, frozen=True, kw_only=True):
    """Every event of the replay that is dated before `time` and belongs in this partition is
    before this record.

    Once a partition has shown a mark, only marks move its time, until one with `end`, whose time is
    the newest event + the timeout + 1. Within a partition, marks never go back in time.
    A replay writes in transactions, so read its topics as `read_committed`.
    """

    format: Literal[1] = 1
    time: int
    end: bool = False
    replay: str = ""  # a digest of the events, by which an interrupted replay knows its own marks
    sent: int = 0  # how many of its events, over all partitions, have been sent

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, value: bytes) -> "ReplayWatermark":
        """Read a mark, or raise `msgspec.DecodeError`."""
        return msgspec.json.decode(value, type=cls)
