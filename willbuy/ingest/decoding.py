"""Kafka values to events, by the same mapping and validation as files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Events
from willbuy.ingest.advice import needs_tracker
from willbuy.ingest.cells import RawRows, RowError
from willbuy.ingest.mapping import Mapping
from willbuy.ingest.records import split_records
from willbuy.ingest.registry import SchemaRegistry
from willbuy.ingest.validation import Source, ValidatedRows, Validator, add_bounded
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.settings import Settings

Topic = Literal["clicks", "buys"]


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
        self._registry = SchemaRegistry(settings) if settings.schema_registry else None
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
        """Decode without blocking. With a schema registry, this may raise SchemasNeeded."""
        return Decoded.concat(self._decode(values, topic, 0))

    def fetch_schemas(self) -> None:
        """Fetch the schemas that were needed. It blocks, and may raise RegistryUnavailable."""
        if self._registry:
            self._registry.fetch()

    def split(self, values: Sequence[bytes | None], numbers: Array) -> Iterator[RawRows]:
        """Split values into cells, slice by slice."""
        if None in values:  # A tombstone, which a file holds as null.
            values = [b"null" if value is None else value for value in values]
        present, refusals = cast(Sequence[bytes], values), {}
        if self._registry:
            present, by_place = self._registry.as_json(present)
            refusals = {int(numbers[at]): why for at, why in by_place.items()}

        def explained(rows: RawRows) -> RawRows:
            errors = [RowError(at, *refusals.get(at, why)) for at, *why in rows.errors]
            return replace(rows, errors=errors)

        slices = split_records(present, numbers, self.mapping)
        return map(explained, slices) if refusals else slices

    def tracker_needed(self, rows: RawRows) -> str | None:
        """Name the preset that these records need, and lack."""
        if any(cause == "tracker" for _, cause, _ in rows.errors):
            return "snowplow"
        return self.mapping.tracker_of(rows.marks)

    def _decode(self, values: list[bytes | None], topic: Topic, first: int) -> list[Decoded]:
        parts = []
        for rows in self.split(values, np.arange(first, first + len(values))):
            if self.mapping.tracker_of(rows.marks):
                rows = self._naming_the_tracker(rows, topic)
            valid = self._validate(rows, topic)
            rejects = list[tuple[int, str, str]](valid.errors)
            parts.append(
                Decoded(valid.events, valid.records, rejects, valid.ignored, valid.emptied)
            )
        return parts

    def _validate(self, rows: RawRows, topic: Topic) -> ValidatedRows:
        return self._validator.validate(rows, self.sources[topic], self.mapping.settings.date_order)

    def _naming_the_tracker(self, rows: RawRows, topic: Topic) -> RawRows:
        """Reject, with their preset's name, the records that the usual names make nothing of."""
        read = self._validate(replace(rows, cells=rows.cells.copy()), topic).records
        errors = {}
        for row in np.flatnonzero(~np.isin(rows.records, read)).tolist():
            if tracker := self.mapping.tracker_of(rows.marks[row : row + 1]):
                record, detail = int(rows.records[row]), str(needs_tracker("The record", tracker))
                errors[record] = RowError(record, "tracker", detail)
        others = rows[~np.isin(rows.records, list(errors))]
        return replace(others, errors=sorted([*rows.errors, *errors.values()]))
