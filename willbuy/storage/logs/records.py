"""JSON records in a shop's own shape, split into cells: a topic's values or a file's lines."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

from willbuy.schemas.events import MAX_NESTING, MAX_ORDER_ITEMS, MAX_RECORD_BYTES
from willbuy.schemas.mapping import Mapping, plain
from willbuy.storage.logs.cells import ROLES, Cells, Fault

_Parsed = TypeVar("_Parsed")
_ABSENT = msgspec.UNSET
_OF_AN_ITEM = ("item", "category", "price", "quantity")
_TOO_DEEP = ("too_deep", f"The record is nested more than {MAX_NESTING} levels deep.")
_parse_object = msgspec.json.Decoder(dict[str, Any]).decode


def parse_each(
    parse: Callable[[Any], _Parsed], values: Iterable[bytes | None]
) -> tuple[list[_Parsed], dict[int, str]]:
    """Give what can be parsed, and by its place why each other value cannot."""
    parsed: list[_Parsed] = []
    failed: dict[int, str] = {}
    results = map(parse, values)
    while True:
        try:
            parsed.extend(
                results
            )  # An error keeps what came before it, and the place in `results`.
        except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
            failed[len(parsed) + len(failed)] = str(error)
        else:
            return parsed, failed


def split_records(
    values: Sequence[bytes | None], numbers: Iterable[int], mapping: Mapping
) -> Cells:
    """Find the mapped fields of each value. A record's cells do not depend on its neighbours."""
    sizes = np.fromiter(map(len, (value or b"" for value in values)), int, len(values))
    allowed = list(values)
    for place in np.flatnonzero(sizes > MAX_RECORD_BYTES):
        allowed[place] = None
    objects, failed = parse_each(_parse_object, allowed)
    all_numbers = np.fromiter(numbers, np.int64, len(values))
    faults = [(int(all_numbers[at]), *_why(values[at], error)) for at, error in failed.items()]
    records = np.delete(all_numbers, list(failed))
    faults += [(int(records[at]), *_TOO_DEEP) for at in _too_deep(objects)]

    fields, taken = _Fields(objects), dict[str, str]()
    columns = {}
    for role, names in mapping.fields.items():
        if found := fields.first(names):
            taken[role], columns[role] = found
    frames = []
    if orders := _orders(columns.pop("items", []), records, faults):
        frames.append(_order_rows(orders, columns, records, mapping, taken, faults))
    rows = _rows(columns, records, faults, unread=orders)
    if frames:
        rows = pl.concat([rows, *frames], how="diagonal").sort("record", maintain_order=True)
    return Cells(rows, faults, taken)


class _Fields:
    """Columns out of a list of objects."""

    def __init__(self, objects: list[dict[str, Any]]) -> None:
        self._objects = objects
        self._keys: dict[str, list[str]] = {}
        for key in sorted(set().union(*objects)):
            if len(key) <= 100:
                self._keys.setdefault(plain(key), []).append(key)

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
        for key in self._keys.get(plain(path), ())[:8]:
            yield key, list(map(dict.get, self._objects, repeat(key), repeat(_ABSENT)))
        head, _, rest = path.partition(".")
        if rest and (outer := self.first([head])):
            inner = _Fields([each if type(each) is dict else {} for each in outer[1]])
            if found := inner.first([rest]):
                yield f"{outer[0]}.{found[0]}", found[1]


def _orders(arrays: list[Any], records: Any, faults: list[Fault]) -> dict[int, list[Any]]:
    orders = {at: items for at, items in enumerate(arrays) if type(items) is list and items}
    for at, items in orders.items():
        if len(items) > MAX_ORDER_ITEMS:
            detail = f"The record has more than {MAX_ORDER_ITEMS:,} items."
            faults.append((int(records[at]), "too_many_items", detail))
            del items[1:]
    return orders


def _order_rows(
    orders: dict[int, list[Any]],
    columns: dict[str, list[Any]],
    records: Any,
    mapping: Mapping,
    taken: dict[str, str],
    faults: list[Fault],
) -> pl.DataFrame:
    """Give a row for each element, be it an object or a bare id."""
    places = np.repeat(list(orders), list(map(len, orders.values()))).tolist()
    elements = chain.from_iterable(orders.values())
    fields = _Fields([each if type(each) is dict else {"item": each} for each in elements])
    own = {
        role: list(map(column.__getitem__, places))
        for role, column in columns.items()
        if role not in _OF_AN_ITEM
    }
    for role in _OF_AN_ITEM:
        names = [name.removeprefix(f"{taken['items']}.") for name in mapping.fields[role]]
        if found := fields.first([*names, "id"] if role == "item" else names):
            taken.setdefault(role, f"{taken['items']}.{found[0]}")
            own[role] = found[1]
    return _rows(own, records[places], faults)


def _rows(
    columns: dict[str, list[Any]], records: Any, faults: list[Fault], unread: Iterable[int] = ()
) -> pl.DataFrame:
    wanted = np.ones(len(records), bool)
    wanted[list(unread)] = False
    series = [pl.Series("record", records)]
    for role in filter(columns.__contains__, ROLES):
        texts = columns[role]
        if not set(map(type, texts)) <= {str, type(None)}:
            texts = [each if type(each) is str else _text(each, role) for each in texts]
        if _ABSENT in texts:
            for at in [at for at, each in enumerate(texts) if each is _ABSENT]:
                if wanted[at]:
                    shown = msgspec.json.encode(columns[role][at])[:40].decode(errors="ignore")
                    faults.append((int(records[at]), "wrong_type", f"The {role} is {shown}."))
                texts[at] = None
        series.append(pl.Series(role, texts, pl.String))
    return pl.DataFrame(series).filter(wanted)


def _text(value: Any, role: str) -> Any:
    """Write a value as a cell; _ABSENT if it has the wrong type for the role."""
    if value is None or value is _ABSENT:
        return None
    if type(value) is int or (type(value) is bool and role == "labelled"):
        return str(value)
    if type(value) is float:
        if role in ("time", "price", "quantity"):
            return repr(value)
        if value.is_integer() and abs(value) < 2**53:  # A larger one has lost digits.
            return str(int(value))
    return _ABSENT


def _too_deep(objects: list[dict[str, Any]]) -> list[int]:
    def is_deep(level: list[Any]) -> bool:
        for _ in range(MAX_NESTING):
            inner = chain.from_iterable(e.values() if type(e) is dict else e for e in level)
            if not (level := [each for each in inner if type(each) in (dict, list)]):
                return False
        return True

    return [at for at, each in enumerate(objects) if is_deep([each])] if is_deep(objects) else []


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
