"""JSON records, split into cells: a topic's values or a file's lines."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np

from willbuy.engine.kernel import Array
from willbuy.ingest import json_scanner, snowplow
from willbuy.ingest.cells import FilledCells, RawRows, RowError, empty_cells, spread_items
from willbuy.ingest.json_scanner import PathTable
from willbuy.ingest.mapping import Mapping
from willbuy.schemas.events import MAX_NESTING, MAX_ORDER_ITEMS, MAX_RECORD_BYTES

_Parsed = TypeVar("_Parsed")
TOO_MANY_ITEMS = "too_many_items", f"The record has more than {MAX_ORDER_ITEMS:,} items."
_LIMITS = {
    json_scanner.TOO_DEEP: ("too_deep", f"The record is nested over {MAX_NESTING} levels deep."),
    json_scanner.TOO_MANY_ITEMS: TOO_MANY_ITEMS,
}
_SLICE_BYTES = 2**21  # of values and their cells, which should stay in the processor's cache
_CELL_BYTES = empty_cells(1).nbytes
path_table = functools.lru_cache(maxsize=16)(PathTable.of)


def parse_each(
    parse: Callable[[Any], _Parsed], values: Iterable[Any]
) -> tuple[list[_Parsed], dict[int, str]]:
    """Give what can be parsed, and by its place why each other value cannot."""
    parsed: list[_Parsed] = []
    failed: dict[int, str] = {}
    results = map(parse, values)
    while True:
        try:
            # An error keeps what came before it, and the place in `results`.
            parsed.extend(results)
        except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
            failed[len(parsed) + len(failed)] = str(error)
        else:
            return parsed, failed


def split_records(values: Sequence[bytes], records: Array, mapping: Mapping) -> Iterator[RawRows]:
    """Split values, given with their ascending numbers, slice by slice."""
    if mapping.tracker and mapping.tracker.tsv_columns:
        values = [snowplow.as_json(value, mapping.tracker.tsv_columns) for value in values]
    sizes, cuts = np.fromiter(map(len, values), np.int64, len(values)), []
    if sizes.sum() + _CELL_BYTES * len(values) > _SLICE_BYTES:
        cuts = (
            np.flatnonzero(np.diff((sizes + _CELL_BYTES).cumsum() // _SLICE_BYTES)) + 1
        ).tolist()
    for start, stop in pairwise([0, *cuts, len(values)]):
        yield _split_slice(values[start:stop], sizes[start:stop], records[start:stop], mapping)


def _split_slice(
    values: Sequence[bytes], sizes: Array, records: Array, mapping: Mapping
) -> RawRows:
    scanned = values
    if sizes.max(initial=0) > MAX_RECORD_BYTES:
        scanned = [value if len(value) <= MAX_RECORD_BYTES else b"" for value in values]
        sizes = np.where(sizes > MAX_RECORD_BYTES, 0, sizes)
    joined, stops = b"\0".join(scanned), np.cumsum(sizes + 1) - 1
    text = np.empty(3 * len(joined) + 16, np.uint8)
    text[: len(joined)], text[len(joined)] = np.frombuffer(joined, np.uint8), 0

    room, elements = (
        -1,
        len(joined) // 400 + 16,
    )  # Few records have more, and those are scanned twice.
    while elements > room:
        room = elements
        (owners, ranks), (marks, outcomes) = (
            np.empty((2, n), np.int64) for n in (room + 1, len(values))
        )
        filled = FilledCells(empty_cells(len(values) + room + 1), owners, ranks, marks)
        elements = json_scanner.scan(
            text, len(joined) + 1, stops - sizes, stops, path_table(mapping), filled, outcomes
        )
    filled = FilledCells(filled.cells, owners[:elements], ranks[:elements], marks)
    rows = spread_items(text, filled, records, mapping)
    if not outcomes.any():
        return rows
    errors, unsound = [], np.flatnonzero(outcomes)
    for at in unsound.tolist():
        if values[at].strip() != b"null":
            why = _LIMITS.get(outcomes[at]) or _why_broken(values[at])
            errors.append(RowError(int(records[at]), *why))
    is_sound = outcomes[records.searchsorted(rows.records)] == 0
    return replace(rows[is_sound], errors=errors, tombstones=len(unsound) - len(errors))


def _why_broken(value: bytes) -> tuple[str, str]:
    """Name what a value is that is not a JSON object."""
    if not value:
        return "empty", "The record's value is empty."
    if len(value) > MAX_RECORD_BYTES:
        return "too_large", f"The record is larger than {MAX_RECORD_BYTES:,} bytes."
    if snowplow.is_enriched(value):
        return "tracker", "The record looks like Snowplow's enriched TSV. Set --tracker snowplow."
    # A schema registry's header is a zero and a schema id; for Protobuf, a message index follows.
    has_header = value[0] == 0 and len(value) > 6
    body = value[6:] if has_header and value[5] == 0 else value
    if has_header and value[5:6] == b"{":
        return "json", "The record has a schema registry's header. Set --schema-registry."
    if body[0] in b"\x08\x0a\x10\x12" and not body.lstrip().startswith((b'{"', b"{\n")):
        return "protobuf", "The record looks like Protobuf, which is not read. Send JSON or Avro."
    if has_header:
        return "avro", "The record looks like Avro. Set --schema-registry."
    if value.startswith((b"Obj\x01", b"\xc3\x01")):
        return "avro", "The record is Avro without a schema registry's header, which is not read."
    _, failed = parse_each(msgspec.json.Decoder(dict[str, msgspec.Raw]).decode, [value])
    return "json", f"The record is not a JSON object: {failed.get(0, 'it is malformed')}."
