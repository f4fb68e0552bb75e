"""Tables, split into cells: CSV's columns, Parquet files and data frames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.ingest.cells import (
    NESTED,
    NUMBER,
    TEXT,
    FilledCells,
    RawRows,
    RowError,
    bytes_array,
    empty_cells,
    joined_texts,
    offer_column,
    spread_items,
)
from willbuy.ingest.mapping import COLUMNS, ELEMENT, ITEMS, RECORD, Mapping, PathNode, plain
from willbuy.ingest.records import TOO_MANY_ITEMS, path_table, split_records
from willbuy.schemas.events import EARLIEST, MAX_ORDER_ITEMS

TABLE_ROWS = 100_000  # to split at a time
_UUID_PARTS = ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12))
_encode_json = msgspec.json.Encoder(
    enc_hook=lambda each: getattr(each, "tolist", each.__str__)()
).encode


class _Values(NamedTuple):
    """The values that a table has at one node of the mapping."""

    node: PathNode
    rows: Array  # of the cells
    values: pl.Series


def wanted_columns(names: Sequence[str], mapping: Mapping) -> dict[str, int]:
    """Give the places of the columns that may hold a field, by names that are safe in polars."""
    nodes = map(mapping.node, names)
    return {
        name.lstrip("^"): at
        for at, (name, node) in enumerate(zip(names, nodes, strict=True))
        if node.ranks or node.has_children or plain(name) == "date"
    }


def split_table(table: pl.DataFrame, records: Array, mapping: Mapping) -> Iterator[RawRows]:
    """Split a table, given with the ascending numbers of its rows."""
    table = _with_whole_times(table)
    walk = _Walk(mapping, len(records))
    found = [each for column in table for each in walk.values(RECORD + plain(column.name), column)]
    if any(each.node.holds_json and _is_json(each.values) for each in found):
        # Some of it is JSON already, and only the scanner looks into that.
        flat = list(map(_for_json, table))
        yield from split_records(
            pl.DataFrame(flat).write_ndjson().encode().splitlines(), records, mapping
        )
    else:
        yield _split_values(found, walk, records, mapping)


def _split_values(found: list[_Values], walk: "_Walk", records: Array, mapping: Mapping) -> RawRows:
    texts, offers, size = [], [], 0
    for node, rows, values in found:
        for column, rank in node.ranks.items():
            as_text, form = _as_text(values, COLUMNS[column].type == "text")
            text, bounds = joined_texts(as_text)
            texts.append(text)
            offers.append((bounds + size, form, rows, column, rank))
            size += len(text)
    whole, cells = bytes_array(b"".join(texts)), empty_cells(walk.size)
    placeholders = path_table(mapping).placeholders
    for bounds, form, rows, column, rank in offers:
        offer_column(whole, bounds, form, cells, rows, column, rank, placeholders)

    owners, ranks = np.concatenate(walk.owners), np.concatenate(walk.ranks)
    if len(walk.owners) > 2:  # The elements of several arrays, each in the order of the records.
        order = np.argsort(owners, kind="stable")
        owners, ranks, cells[len(records) :] = (
            owners[order],
            ranks[order],
            cells[len(records) :][order],
        )
    marks = np.zeros(len(records), np.int64)  # A table's columns are matched by the reader.
    split = spread_items(whole, FilledCells(cells, owners, ranks, marks), records, mapping)
    if walk.too_long:
        errors = [RowError(int(records[row]), *TOO_MANY_ITEMS) for row in sorted(walk.too_long)]
        split = replace(split[~np.isin(split.records, records[[*walk.too_long]])], errors=errors)
    return split


def from_pandas(frame: Any) -> pl.DataFrame:
    """Convert by way of text: polars' own conversion needs pyarrow, and columns of one type."""

    def as_text(value: object) -> str:
        is_nested = isinstance(value, dict | list | np.ndarray)
        return _encode_json(value).decode() if is_nested else str(value)

    columns = []
    for name, column in frame.items():
        if column.dtype.kind == "f":
            values = pl.Series(column.to_numpy(na_value=float("nan"))).fill_nan(None)
        else:
            texts = column.astype(object).map(as_text).where(column.notna(), "")
            values = pl.Series(texts.tolist(), dtype=pl.String)
        columns.append(values.alias(str(name)))
    return pl.DataFrame(columns)


class _Walk:
    """Follows the mapping's paths through structs and lists, as the scanner does through JSON."""

    def __init__(self, mapping: Mapping, records: int) -> None:
        self._nodes, self._records = mapping.nodes, np.arange(records)
        self.size = records  # of the cells: the records' rows, then the elements'
        self.owners, self.ranks = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        self.too_long: set[int] = set()

    def values(self, path: str, column: pl.Series, rows: Array | None = None) -> Iterator[_Values]:
        if not (node := self._nodes.get(path)):
            return
        rows = self._records if rows is None else rows
        if isinstance(column.dtype, pl.BaseExtension):
            column = column.ext.storage()
        elif isinstance(column.dtype, pl.Map):
            column = column.map.entries()
        elif isinstance(column.dtype, pl.Array):
            column = column.arr.to_list()
        if path != ELEMENT or not column.dtype.is_nested():
            yield _Values(node, rows, column)
        if isinstance(column.dtype, pl.Struct):
            for name in filter(plain, column.struct.fields):
                yield from self.values(path + plain(name), column.struct.field(name), rows)
        elif isinstance(column.dtype, pl.List):
            sizes = column.list.len().fill_null(0).to_numpy().astype(np.int64)
            if ITEMS in node.ranks:
                self.too_long.update(rows[sizes > MAX_ORDER_ITEMS].tolist())
                sizes[sizes > MAX_ORDER_ITEMS] = 0
            elements, owners = column.filter(sizes > 0).explode(), np.repeat(rows, sizes)
            if ITEMS in node.ranks:
                self.owners.append(owners)
                self.ranks.append(np.full(len(owners), node.ranks[ITEMS]))
                self.size += len(owners)
                yield from self.values(
                    ELEMENT, elements, np.arange(self.size - len(owners), self.size)
                )
            elif f"{path}0" in self._nodes:
                yield from self.values(f"{path}0", column.list.first(), rows)
            elif isinstance(elements.dtype, pl.Struct):
                yield from self._pairs(path, elements, owners)

    def _pairs(self, path: str, pairs: pl.Series, rows: Array) -> Iterator[_Values]:
        """Follow the keys of {key, value} elements, such as GA4's event_params."""
        fields = {plain(name): pairs.struct.field(name) for name in pairs.struct.fields}
        keys = fields.get("key", fields.get("name"))
        if keys is None or keys.dtype != pl.String or "value" not in fields:
            return
        for key in keys.drop_nulls().unique().sort():
            if plain(key) and path + plain(key) in self._nodes:
                places = (keys == key).arg_true()
                value = fields["value"].gather(places)
                for each in value.struct.unnest() if value.dtype == pl.Struct else [value]:
                    yield from self.values(path + plain(key), each, rows[places.to_numpy()])


def _is_json(values: pl.Series) -> bool:
    return values.dtype == pl.String and bool(values.str.contains(r"^\s*[\[{]").any())


def _for_json(values: pl.Series) -> pl.Series:
    if values.dtype.is_nested() or values.dtype.is_float():
        return values
    texts, form = _as_text(values, False)
    return texts.str.replace(r"\.0+$", "") if form == NUMBER else texts


def _as_text(values: pl.Series, is_id: bool) -> tuple[pl.Series, int]:
    """Write a column as text, and give the form of its cells."""
    dtype = values.dtype
    if dtype.is_nested():
        is_list = isinstance(dtype, pl.List)
        is_there = values.list.len() > 0 if is_list else values.is_not_null()
        return is_there.replace_strict({True: "[" if is_list else "{"}, default=""), NESTED
    if dtype == pl.Datetime:  # A small number would be taken for seconds.
        values = values.dt.epoch("ms")
        values = values.set(values < EARLIEST, 0)
    elif dtype == pl.Decimal:
        return values.cast(pl.String), NUMBER
    elif dtype == pl.Binary:
        if not (values.bin.size() == 16).all():
            return values.cast(pl.String), TEXT
        digits = pl.first().bin.encode("hex")
        parts = (digits.str.slice(*part) for part in _UUID_PARTS)
        uuids = values.to_frame().select(pl.concat_str(*parts, separator="-"))
        return uuids.to_series().alias(values.name), TEXT
    elif dtype == pl.Float32 and is_id:  # One gap makes pandas turn whole ids into floats.
        has_lost_digits = values.abs() >= 2**24
        texts = values.cast(pl.String)
        return (texts + "e0").zip_with(has_lost_digits.fill_null(False), texts), NUMBER
    return values.cast(pl.String), NUMBER if dtype.is_float() else TEXT


def _with_whole_times(table: pl.DataFrame) -> pl.DataFrame:
    """Join a column of dates to one of clock times."""
    names = {plain(name): name for name in table.columns}
    if not {"date", "time"} <= names.keys() or table[names["time"]].dtype not in (
        pl.String,
        pl.Time,
    ):
        return table
    date, time = (
        pl.col(names[name]).cast(pl.String).str.strip_chars() for name in ("date", "time")
    )
    whole = pl.when(time.str.contains("^[0-9]{1,2}:")).then(date + " " + time).otherwise(time)
    return table.with_columns(whole.alias(names["time"]))
