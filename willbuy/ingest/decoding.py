"""Kafka values to events, by the same mapping and validation as files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self, cast

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Events
from willbuy.ingest.cells import RawRows
from willbuy.ingest.mapping import Mapping
from willbuy.ingest.records import split_records
from willbuy.ingest.validation import Source, Validator, add_bounded
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.settings import Settings

Topic = Literal["clicks", "buys"]

_SLICE_BYTES = 2**20  # A slice stays in the processor's cache, and bounds the memory for cells.


@dataclass(frozen=True, slots=True)
class Decoded:
    events: Events
    records: Array  # for each event the place of its value, ascending
    rejects: list[tuple[int, str, str]]  # a value's place, a short cause and a sentence
    ignored_types: Counter[str]  # by event type, or by a harmless cause such as "(no item)"
    emptied: Counter[str]  # the values that could not be read and were not essential, by field

    @property
    def ignored(self) -> int:
        return self.ignored_types.total()

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        ignored = Counter[str]()
        for part in parts:
            add_bounded(ignored, part.ignored_types)
        return cls(
            Events.concat([part.events for part in parts]),
            np.concatenate([part.records for part in parts]),
            [reject for part in parts for reject in part.rejects],
            ignored,
            sum((part.emptied for part in parts), Counter[str]()),
        )


class Decoder:
    """What a value gives never depends on the others in its batch."""

    def __init__(self, settings: Settings) -> None:
        self.mapping = mapping = Mapping(settings)
        self._validator = Validator(mapping)
        one_topic = settings.topic("clicks") == settings.topic("buys")
        named = mapping.tracker or mapping.given("type_field") or mapping.given("click_types")
        # A tracker leaves out the fields that it has no value for. Elsewhere that is a mistake.
        clicks = Source(CLICK, bool(one_topic or named), rejects_missing=not mapping.tracker)
        buys = clicks if one_topic else clicks._replace(kind=BUY, has_types=False)
        self.sources = {"clicks": clicks, "buys": buys}

    def decode_both(self, clicks: list[bytes | None], buys: list[bytes | None]) -> Decoded:
        """Decode the values of both topics as one list, the clicks first."""
        parts = self._decode(clicks, "clicks", 0) if clicks or not buys else []
        return Decoded.concat(parts + (self._decode(buys, "buys", len(clicks)) if buys else []))

    def decode(self, values: list[bytes | None], topic: Topic) -> Decoded:
        return Decoded.concat(self._decode(values, topic, 0))

    def split(self, values: Sequence[bytes | None], first: int = 0) -> Iterator[RawRows]:
        """Split values into cells, slice by slice. They are numbered from `first`."""
        if None in values:  # A tombstone, which a file holds as null.
            values = [b"null" if value is None else value for value in values]
        present = cast(Sequence[bytes], values)
        ends = np.fromiter(map(len, present), np.int64, len(present)).cumsum()
        cuts = []
        if len(ends) and ends[-1] > _SLICE_BYTES:
            cuts = (np.flatnonzero(np.diff(ends // _SLICE_BYTES)) + 1).tolist()
        for start, stop in pairwise([0, *cuts, len(present)]):
            places = np.arange(first + start, first + stop)
            yield split_records(present[start:stop], places, self.mapping)

    def _decode(self, values: list[bytes | None], topic: Topic, first: int) -> list[Decoded]:
        parts, date_order = [], self.mapping.settings.date_order
        for rows in self.split(values, first):
            valid = self._validator.validate(rows, self.sources[topic], date_order)
            parts.append(
                Decoded(valid.events, valid.records, [*valid.errors], valid.ignored, valid.emptied)
            )
        return parts
