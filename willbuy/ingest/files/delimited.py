"""CSV and its kin, split into columns of text.

Polars does the splitting. The standard library takes over for a block with quoted line breaks or
stray quotes, where polars would lose the line numbers or the rest of the block.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.ingest.cells import RowError
from willbuy.ingest.files.lines import full_lines
from willbuy.ingest.files.tables import TABLE_ROWS, wanted_columns
from willbuy.ingest.mapping import COLUMNS, TIME, USER, Mapping
from willbuy.ingest.times import parse_times
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, MAX_RECORD_BYTES

_SEPARATORS = ",;\t|"
_TITLE_LINES, _SAMPLE_LINES = 30, 1000
_AS_FLOAT = r"^\s*[0-9]+\.0\s*$"  # as pandas writes every id of a column that has a gap
_CLICK_COLUMNS = ["session", "ts", "item", "category"]
_BUY_COLUMNS = ["session", "ts", "item", "price", "quantity"]


class _Line(NamedTuple):
    """One way to read one of a file's first lines."""

    above: int
    separator: str
    cells: list[str]


class TextTable(NamedTuple):
    table: pl.DataFrame
    records: Array  # each row's line
    errors: list[RowError]
    notes: list[str]


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    above: int  # lines above the first row: a title and the header
    names: list[str]

    @classmethod
    def of(cls, text: str, mapping: Mapping, kind: int | None) -> Self:
        """Find the header, or else the first row of a file whose columns are known."""
        if "\0" in text[:4]:
            raise WillbuyError("this is not text in the encoding set. Try --encoding utf-16.")
        lines = text[:MAX_RECORD_BYTES].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        rows = [
            _Line(above, separator, _cells_of(line, separator))
            for above, line in enumerate(lines[:_TITLE_LINES])
            for separator in [each for each in _SEPARATORS if each in line] or " "
        ]
        rows = [row for row in rows if len(row.cells) > 1]

        def likeness(row: _Line) -> tuple[int, int]:
            nodes = [mapping.node(cell) for cell in row.cells]
            fields = {column for node in nodes for column in node.ranks or [-1] * node.holds_json}
            return sum(column <= USER for column in fields), len(row.cells)

        header = max(rows, key=likeness, default=_Line(0, ",", lines[:1]))
        if _has_time(header.cells).any() or likeness(header)[0] < 2:
            given = mapping.given("columns")
            if first := _first_event(rows, bool(given)):
                sample = [_cells_of(line, first.separator) for line in lines[first.above :]]
                names = _fitted(given, first) if given else _yoochoose(sample, mapping, kind)
                return cls(first.separator, first.above, names)
        for name in header.cells:
            if header.cells.count(name) > 1 and mapping.node(name).ranks:
                raise WillbuyError(f"two columns are named {name!r}. Rename one of them.")
        return cls(header.separator, header.above + 1, header.cells)

    def first_row(self, text: str) -> dict[str, str]:
        line = text.split("\n", self.above + 1)[self.above : self.above + 1]
        cells = _cells_of("".join(line), self.separator)
        return dict.fromkeys(self.names, "") | dict(zip(self.names, cells, strict=False))


def split_rows(
    blocks: Iterable[tuple[int, str]], layout: Layout, mapping: Mapping
) -> Iterator[TextTable]:
    """Split blocks of whole rows, each given with the number of its first line."""
    above, width = layout.above, len(layout.names)
    places = wanted_columns(layout.names, mapping)
    wanted = [*places.values(), width]
    for line, text in blocks:
        text, line, above = text.split("\n", above)[-1], line + above, 0
        table, records, errors = _split_quickly(text, line, layout, wanted) or _split_with_care(
            text, line, layout, wanted
        )
        is_long = (table[str(width)].str.strip_chars() != "").fill_null(False).to_numpy()
        detail = f"The row has more than {width} columns. Quote cells that hold a separator."
        errors += [RowError(at, "columns", detail) for at in records[is_long].tolist()]
        table, keep = table.select(**{name: str(at) for name, at in places.items()}), ~is_long
        for name in places:
            if (
                TIME in mapping.node(name).ranks
            ):  # Files that were joined by `cat` repeat the header.
                keep = keep & table[name].ne_missing(name).to_numpy()
        if places and not keep.all():
            table, records = table.filter(keep), records[keep]
        table, notes = _with_ids_as_typed(table, mapping)
        for at in range(0, max(len(records), 1), TABLE_ROWS):
            yield TextTable(
                table.slice(at, TABLE_ROWS), records[at : at + TABLE_ROWS], errors, notes
            )
            errors = []


def _with_ids_as_typed(table: pl.DataFrame, mapping: Mapping) -> tuple[pl.DataFrame, list[str]]:
    """Undo or point out what programs do to ids that they take for numbers."""
    notes = []
    for ids in table:
        if any(COLUMNS[column].type == "text" for column in mapping.node(ids.name).ranks):
            sample = ids.drop_nulls().head(100)
            if sample.str.contains(_AS_FLOAT).any() and not ids.str.contains(r"\.([^0]|0\S)").any():
                table = table.with_columns(ids.str.replace(r"^\s*([0-9]+)\.0\s*$", "$1"))
            if sample.str.contains(r"^\s*[1-9][0-9]{0,2}([,.'\s][0-9]{3})+\s*$").any():
                notes.append(f"Mind: {ids.name} is read as text, thousands separators and all.")
    return table, notes


def _split_quickly(
    text: str, line: int, layout: Layout, wanted: list[int]
) -> tuple[pl.DataFrame, Array, list[RowError]] | None:
    """Split with polars, if each line is one well-formed row."""
    if f'{layout.separator} "' in text:
        return None
    content, size = text.encode(), text.count("\n")
    if 8 * size > len(content):  # Most lines are blank, and each would take a row's memory.
        places, lines = full_lines(content, layout.separator.encode())
        content, records = b"\n".join([*lines, b""]), places + line
    else:
        records = np.arange(line, line + size)
    header = layout.separator.join(map(str, range(len(layout.names) + 1)))
    try:
        table = pl.read_csv(
            f"{header}\n".encode() + content,
            separator=layout.separator,
            columns=sorted(wanted),
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        return None
    return (table, records, []) if len(table) == len(records) else None


def _split_with_care(
    text: str, line: int, layout: Layout, wanted: list[int]
) -> tuple[pl.DataFrame, Array, list[RowError]]:
    """Split rows that span lines, and lose only its own line to a stray quote."""
    lines = text.split("\n")
    rows, records, errors, at, read_twice = [], [], [], 0, 0
    while at < len(lines):
        start = at
        rest = (lines[each] + "\n" for each in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=layout.separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if any(cells):
                    rows.append(["".join(cells[place : place + 1]) for place in wanted])
                    records.append(line + at)
                at = start + reader.line_num
        except csv.Error as error:
            errors.append(
                RowError(line + at, "quotes", f"The row's quotes do not pair up: {error}.")
            )
            at += 1
            if (read_twice := read_twice + start + reader.line_num - at) > 20 * len(lines) + 10**4:
                raise WillbuyError(f"quotes do not pair up from line {errors[0][0]} on.") from None
    schema = pl.Schema(dict.fromkeys(map(str, wanted), pl.String()))
    return pl.DataFrame(rows, schema, orient="row"), np.array(records, np.int64), errors


def _cells_of(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _has_time(cells: list[str]) -> pl.Series:
    texts = pl.Series(cells, dtype=pl.String)
    return parse_times(texts, "dmy").is_not_null() | parse_times(texts, "mdy").is_not_null()


def _first_event(rows: list[_Line], columns_given: bool) -> _Line | None:
    """Find where a file with no header begins: at a row with a time, and no header above it."""
    rows = [row for row in rows if len(row.cells) >= 3]
    first = next((row for row in rows if _has_time(row.cells).any()), None)
    if first is None:
        return next(iter(rows), None) if columns_given else None
    for row in reversed(rows):  # Above it may lie broken rows, or a header with unknown names.
        is_full = sum(map(bool, row.cells)) >= max(sum(map(bool, first.cells)) - 1, 3)
        if row.above < first.above and row.separator == first.separator and is_full:
            if list(filter(None, row.cells)) == list(map(str, range(sum(map(bool, row.cells))))):
                break  # pandas numbers the columns that have no names.
            if not re.search("[0-9]", row.cells[0] + row.cells[2]):
                return first if columns_given else None
            first = first._replace(above=row.above)
    return first


def _fitted(names: list[str], first: _Line) -> list[str]:
    if len(first.cells) < len(names) or any(first.cells[len(names) :]):
        raise WillbuyError(
            f"--columns has {len(names)} names, but line {first.above + 1} has {len(first.cells)} "
            "columns. Name each, and give any name to those that are not needed."
        )
    return names


def _yoochoose(sample: list[list[str]], mapping: Mapping, kind: int | None) -> list[str]:
    """Name the columns of a file with no header, if it plainly has YOOCHOOSE's layout."""
    rows = [cells for cells in sample if sum(map(bool, cells)) >= 3]
    first = next((cells for cells in rows[:_TITLE_LINES] if _has_time(cells).any()), [])
    has_index = len(first) > 4 and [cells[0] for cells in rows[:2]] == ["0", "1"]  # pandas' own
    has_index &= first[2:3] != [] and ":" in first[2]
    rows, first = [cells[has_index:] for cells in rows], first[has_index:]
    is_buys = kind == BUY if kind is not None else len(first) > 4 and bool(first[4])
    names = _BUY_COLUMNS if is_buys else _CLICK_COLUMNS
    is_plain = _has_time(first[1:2]).any() and not any(first[len(names) :])
    is_plain &= all(mapping.kind(cell) is None for cells in rows for cell in cells[2:])
    if kind is None:  # With no name to go by, the values must look like YOOCHOOSE's too.
        numbers = [first[0], *first[2:]] if first else []
        is_plain &= ":" in "".join(first[1:2])
        is_plain &= all(re.fullmatch(r"[0-9.,]*|S", cell) for cell in numbers)
    if not is_plain:
        raise WillbuyError(
            "it has no header, and is not plainly in YOOCHOOSE's layout. Name its columns, as in "
            f"--columns user,item,category,type,ts. Its first row is {','.join(first)[:200]!r}."
        )
    return ["index"] * has_index + names
