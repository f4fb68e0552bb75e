"""A record of the session log, and its stored form."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import msgspec
import numpy as np

from willbuy.engine.journal import pack, unpack
from willbuy.engine.kernel import Array
from willbuy.engine.sessions import format1
from willbuy.engine.sessions.events import NO_EVENTS, Events
from willbuy.engine.sessions.watermark import Idle, OffsetRange, TopicChange
from willbuy.schemas.errors import WillbuyError

FORMAT = 2


class Gap(msgspec.Struct, frozen=True, array_like=True):
    """Input that may be lost, since Kafka deleted it before it was read."""

    at: int  # when it was found, by the wall clock
    what: str
    records: int | None = None  # None where there is no telling whether any were lost


class BlockHeader(msgspec.Struct, omit_defaults=True):
    ranges: list[OffsetRange] = []
    idle: list[Idle] = []
    changes: list[TopicChange] = []
    gaps: list[Gap] = []


_decode_header = msgspec.msgpack.Decoder(BlockHeader).decode


@dataclass(frozen=True, slots=True)
class Block:
    """The events of each of the header's ranges in turn, and the offset that each came from."""

    header: BlockHeader
    events: Events = NO_EVENTS
    offsets: Array = field(default_factory=partial(np.empty, 0, np.int64))
    format: int = FORMAT

    def encode(self) -> bytes:
        header = np.frombuffer(msgspec.msgpack.encode(self.header), np.uint8)
        columns = self.events.to_columns() if len(self.events) else {}
        return bytes([FORMAT]) + pack(header=header, offsets=self.offsets, **columns)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if data[0] > FORMAT:
            raise WillbuyError(f"The session log has format {data[0]}. Upgrade this willbuy.")
        body = unpack(data[1:])
        offsets = np.frombuffer(body["offsets"], np.int64)
        if data[0] == 1:
            return cls(BlockHeader(*format1.reads(body)), format1.events(body), offsets, format=1)
        events = Events.from_columns(body) if len(offsets) else NO_EVENTS
        return cls(_decode_header(body["header"]), events, offsets)

    def sources(self) -> Array:
        """Give each event's place in `Watermark.sources`."""
        ranges = self.header.ranges
        return np.repeat([each.source for each in ranges], [each.events for each in ranges])
