"""JSON records in a shop's own shape, split into cells: a topic's values or a file's lines."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.ingest.mapping import LONGEST_NAME, Mapping, plain
from willbuy.ingest.validation import NUMBERS, WRONG_TYPE, RawRows, RowError
from willbuy.schemas.events import MAX_ID_BYTES, MAX_NESTING, MAX_ORDER_ITEMS, MAX_RECORD_BYTES

_Parsed = TypeVar("_Parsed")
_ABSENT = msgspec.UNSET
_OF_AN_ITEM = ("item", "category", "price", "quantity")
_TOO_DEEP = ("too_deep", f"The record is nested more than {MAX_NESTING} levels deep.")
_parse_object = msgspec.json.Decoder(dict[str, Any]).decode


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


def not_too_large(values: Sequence[bytes | None]) -> Sequence[bytes | None]:
    """Put None in place of the values that must not be parsed."""
    if max(map(len, filter(None, values)), default=0) <= MAX_RECORD_BYTES:
        return values
    return [None if len(value or b"") > MAX_RECORD_BYTES else value for value in values]


@dataclass(frozen=True, slots=True)
class ExtractedFields:
    """The mapped fields of records as JSON gave them, None where absent. An item is a row."""

    records: Array  # ascending
    columns: dict[str, list[Any]]  # by role
    faults: list[RowError]
    taken: dict[str, str]

    def __getitem__(self, wanted: Array) -> "ExtractedFields":
        flags = wanted.tolist()
        columns = {role: list(compress(column, flags)) for role, column in self.columns.items()}
        return ExtractedFields(self.records[wanted], columns, self.faults, self.taken)

    def cells(self) -> RawRows:
        series = [pl.Series("record", self.records)]
        for role, values in self.columns.items():
            series.append(pl.Series(role, as_cells(values, role), pl.String))
        return RawRows(pl.DataFrame(series), self.faults, self.taken)


def find_fields(
    values: Sequence[bytes | None], numbers: Iterable[int], mapping: Mapping
) -> ExtractedFields:
    """Parse each value, and look up its fields. What it gives does not depend on its neighbours."""
    objects, failed = parse_each(_parse_object, not_too_large(values))
    records = np.fromiter(numbers, np.int64, len(values))
    faults = [(int(records[at]), *_why(values[at], error)) for at, error in failed.items()]
    if failed:
        records = np.delete(records, list(failed))
        values = [value for at, value in enumerate(values) if at not in failed]
    for at in _too_deep(objects, values):
        faults.append((int(records[at]), *_TOO_DEEP))
        objects[at] = {}

    fields = _Fields(objects)
    found = {role: each for role, names in mapping.fields.items() if (each := fields.first(names))}
    taken = {role: name for role, (name, _) in found.items()}
    columns = {role: _none_if_absent(column) for role, (_, column) in found.items()}
    arrays = columns.pop("items", [])
    return _with_items(ExtractedFields(records, columns, faults, taken), arrays, mapping)


def _with_items(found: ExtractedFields, arrays: list[Any], mapping: Mapping) -> ExtractedFields:
    """Give a row to each element of an array of items, be it an object or a bare id."""
    orders = {at: items for at, items in enumerate(arrays) if type(items) is list and items}
    if not orders:
        return found
    sizes, is_order = np.ones(len(arrays), int), np.zeros(len(arrays), bool)
    for at, items in orders.items():
        if len(items) > MAX_ORDER_ITEMS:
            detail = f"The record has more than {MAX_ORDER_ITEMS:,} items."
            found.faults.append((int(found.records[at]), "too_many_items", detail))
            del items[1:]
        sizes[at], is_order[at] = len(items), True
        for role, column in found.columns.items():  # What is copied to every item must be small.
            if type(column[at]) in (dict, list):
                column[at] = as_cell(column[at], role)
            elif type(column[at]) is str:
                column[at] = column[at][: MAX_ID_BYTES + 1]
    places = np.repeat(np.arange(len(arrays)), sizes).tolist()
    columns = {role: [column[at] for at in places] for role, column in found.columns.items()}
    rows = np.flatnonzero(np.repeat(is_order, sizes)).tolist()
    elements = chain.from_iterable(orders.values())
    fields = _Fields([each if type(each) is dict else {"item": each} for each in elements])
    for role in _OF_AN_ITEM:
        prefixes = [f"{name}." for name in mapping.fields["items"]]
        names = [name.removeprefix(each) for name in mapping.fields[role] for each in prefixes]
        own = fields.first(dict.fromkeys([*names, "id"] if role == "item" else names))
        if own:
            found.taken.setdefault(role, f"{found.taken['items']}.{own[0]}")
        column = columns.setdefault(role, [None] * len(places))
        for row, value in zip(rows, _none_if_absent(own[1]) if own else repeat(None), strict=False):
            column[row] = value
    return ExtractedFields(np.repeat(found.records, sizes), columns, found.faults, found.taken)


def _none_if_absent(column: list[Any]) -> list[Any]:
    return [None if each is _ABSENT else each for each in column] if _ABSENT in column else column


class _Fields:
    """Columns out of a list of objects."""

    def __init__(self, objects: list[dict[str, Any]]) -> None:
        self._objects = objects
        self._keys: dict[str, set[str]] = {}  # The spellings of each plain name.
        for key in set().union(*objects):
            if len(key) <= LONGEST_NAME:
                self._keys.setdefault(plain(key), set()).add(key)

    def first(self, paths: Iterable[str]) -> tuple[str, list[Any]] | None:
        """Give for each object the value at the first path that it has."""
        found = None
        for path, column in chain.from_iterable(map(self._at, paths)):
            if found:
                pairs = zip(found[1], column, strict=True)
                path, column = found[0], [new if old is _ABSENT else old for old, new in pairs]
            found = path, column
            if _ABSENT not in column:
                break
        return found

    def _at(self, path: str) -> Iterable[tuple[str, list[Any]]]:
        if keys := self._keys.get(plain(path)):
            name = min(keys)
            own = (min(filter(keys.__contains__, each), default=name) for each in self._objects)
            spellings = own if len(keys) > 1 else repeat(name)
            yield name, list(map(dict.get, self._objects, spellings, repeat(_ABSENT)))
        head, _, rest = path.partition(".")
        if rest and (outer := self.first([head])):
            inner = _Fields([each if type(each) is dict else {} for each in outer[1]])
            if found := inner.first([rest]):
                yield f"{outer[0]}.{found[0]}", found[1]


def as_cells(values: list[Any], role: str) -> list[str | None]:
    if set(map(type, values)) <= {str, type(None)}:
        return values
    return [each if type(each) is str else as_cell(each, role) for each in values]


def as_cell(value: Any, role: str) -> str | None:
    """Write a value that is not text as a cell."""
    if value is None:
        return None
    if type(value) is int or (type(value) is bool and role == "labelled"):
        return str(value)
    if type(value) is float:
        if role in NUMBERS:
            return repr(value)
        if value.is_integer() and abs(value) < 2**53:  # A larger one has lost digits.
            return str(int(value))
    return WRONG_TYPE + msgspec.json.encode(value)[:40].decode(errors="ignore")


def _too_deep(objects: list[dict[str, Any]], values: Sequence[Any]) -> list[int]:
    """Walk only the objects whose JSON has brackets enough."""

    def is_deep(level: list[Any]) -> bool:
        for _ in range(MAX_NESTING):
            inner = chain.from_iterable(e.values() if type(e) is dict else e for e in level)
            if not (level := [each for each in inner if type(each) is dict or type(each) is list]):
                return False
        return True

    brackets = sum(np.fromiter(map(bytes.count, values, repeat(byte)), int) for byte in b"{[")
    return [at for at in np.flatnonzero(brackets > MAX_NESTING).tolist() if is_deep([objects[at]])]


def _why(value: bytes | None, error: str) -> tuple[str, str]:
    """Name what a value is that is not a JSON object."""
    if not value:
        return "empty", "The record has no value."
    if len(value) > MAX_RECORD_BYTES:
        return "too_large", f"The record is larger than {MAX_RECORD_BYTES:,} bytes."
    if "recursion" in error:
        return _TOO_DEEP
    # A schema registry's frame is a zero and a schema id; for Protobuf, a message index follows.
    framed = value[0] == 0 and len(value) > 6
    body = value[6:] if framed and value[5] == 0 else value
    if framed and value[5:6] == b"{":
        return "json", "The record has a schema registry's header. Send plain JSON."
    if body[0] in b"\x08\x0a\x10\x12" and not body.lstrip().startswith((b'{"', b"{\n")):
        return "protobuf", "The record looks like Protobuf, which is not read. Send JSON."
    if framed or value.startswith((b"Obj\x01", b"\xc3\x01")):
        return "avro", "The record looks like Avro, which is not read. Send JSON."
    return "json", f"The record is not a JSON object: {error}."
