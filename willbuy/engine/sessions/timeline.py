"""Blocks of the session log in, finished visits out.

The visits are a function of the log alone: not of which worker reads it, how many blocks it takes
at once, or how often a block was written. Exactly-once rests on that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from willbuy.engine.journal import pack, unpack
from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import ROW, Events
from willbuy.engine.sessions.open_sessions import Finished, Sessions
from willbuy.engine.sessions.watermark import Clock, Read, is_late
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import MAX_TIME

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Block:
    """Decoded records: the events of each read in turn, and the offset that each came from."""

    reads: list[Read]
    events: Events
    offsets: Array

    def encode(self) -> bytes:
        events, reads = self.events.pack(), np.frombuffer(msgspec.msgpack.encode(self.reads), "u1")
        body = pack(reads=reads, rows=events.rows, text=events.text, offsets=self.offsets)
        return bytes([FORMAT]) + body

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if data[0] != FORMAT:
            raise WillbuyError(f"The session log has format {data[0]}. Upgrade this willbuy.")
        body = unpack(data[1:])
        events = Events(np.frombuffer(body["rows"], ROW), np.frombuffer(body["text"], np.uint8))
        reads = msgspec.msgpack.decode(body["reads"], type=list[Read])
        return cls(reads, events, np.frombuffer(body["offsets"], np.int64))

    def sources(self) -> Array:
        return np.repeat([read.source for read in self.reads], [read.events for read in self.reads])


@dataclass(frozen=True, slots=True)
class AppliedBlock:
    """What became of a block's events, by their places in it. The others were repeats."""

    accepted: Events
    late: Array
    too_many: Array


@dataclass(slots=True)
class Timeline:
    """The clock and the open visits after the blocks before `offset`."""

    offset: int
    clock: Clock
    sessions: Sessions

    def take(self, offset: int, block: Block) -> Iterator[Finished | AppliedBlock]:
        """Apply a block. Use each result before asking for the next."""
        clock, rows = self.clock, block.events.rows
        known = [clock.sources[read.source].offset for read in block.reads]
        if any(read.start > at for read, at in zip(block.reads, known, strict=True)):
            raise WillbuyError("The session log has lost records. Start afresh: `willbuy reset`.")
        if len(rows):
            is_new = block.offsets >= np.repeat(known, [read.events for read in block.reads])
            late = is_new & is_late(rows, clock.time, clock.timeout)
            places = np.flatnonzero(is_new & ~late)
            events = block.events if len(places) == len(rows) else block.events[places]
            if self.sessions.must_finish(events, clock.time):
                yield self.finish()
            too_many = places[self.sessions.add(events)]
            yield AppliedBlock(events, np.flatnonzero(late), too_many)
        clock.apply(block.reads)
        self.offset = offset + 1

    def finish(self, until: int = MAX_TIME) -> Finished:
        return self.sessions.finish(min(self.clock.time, until))
