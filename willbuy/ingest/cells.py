"""The one form that every input takes before it is validated: for each field, a span of text.

A JSON record or a table's row offers each of its values to a cell. Here alone are padding and
placeholders removed, the best of several names chosen, and an array of items spread over rows.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import put, slot_of
from willbuy.ingest.inlining import inlined
from willbuy.ingest.mapping import COLUMNS, ITEM, ITEMS, SESSION, TIME, TYPE, USER, Mapping

# What a cell holds. A later form beats an earlier one, up to TEXT; from there the rank decides.
ABSENT, EMPTY, NOT_A_NUMBER, NESTED, TEXT, NUMBER, BOOLEAN = range(7)

CELL = np.dtype([("start", "i4"), ("size", "i4"), ("rank", "i2"), ("form", "u1")], align=True)
Cells: TypeAlias = Array
"""An array of CELL, by row and by column of the mapping."""

_PLACEHOLDERS = [
    *("null", "NULL", "Null", "None", "nil", "undefined", "\\N", "NA", "N/A", "n/a", "<NA>", "NaT"),
    *("NaN", "nan", "(not set)", "(null)", "[object Object]"),
    *("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"),
]
_NO_ID = ["-1", "(none)", "00000000-0000-0000-0000-000000000000"]
_PLACEHOLDERS_OF = {
    SESSION: _NO_ID,
    ITEM: _NO_ID,
    USER: [*_NO_ID, "0", "none", "unknown", "guest", "anonymous"],
}
_SPACE, _POINT, _ZERO, _LETTER_A, _LETTER_N = b" .0an"


class RowError(NamedTuple):
    record: int
    cause: str
    detail: str


@dataclass(frozen=True, slots=True)
class RawRows:
    """Records as cells. One with an array of items has a row for each element."""

    text: Array
    cells: Cells
    records: Array  # each row's record, ascending
    is_further_item: Array  # whether a row is the second or a later item of one event
    marks: Array  # by row, a bit for each field of the trackers' signatures that its record has
    errors: list[RowError] = field(default_factory=list)  # the records that have no rows
    tombstones: int = 0

    def __getitem__(self, wanted: Array) -> Self:
        return replace(
            self,
            cells=self.cells.compress(wanted, axis=0),
            records=self.records[wanted],
            is_further_item=self.is_further_item[wanted],
            marks=self.marks[wanted],
        )

    def best_forms(self) -> tuple[Array, Array]:
        """Give the highest form in each row, and in each column."""
        rows, columns = np.zeros(len(self.cells), np.uint8), np.zeros(len(COLUMNS), np.uint8)
        _best_forms(self.cells, rows, columns)
        return rows, columns

    def text_of(self, row: int, column: int) -> str:
        start, size, *_ = self.cells[row, column].item()
        return self.text[start : start + size].tobytes().decode(errors="replace")


class Placeholders(NamedTuple):
    """The values that stand for none."""

    sizes: Array  # by first byte, a bit for each size that one has: most values need no look-up
    table: Array  # by the hash of each, a bit for each column in which it counts

    @classmethod
    def of(cls, mapping: Mapping) -> Self:
        sizes, columns = np.zeros(256, np.int64), dict[int, int]()
        for column in range(len(COLUMNS)):
            words = _PLACEHOLDERS + _PLACEHOLDERS_OF.get(column, []) + mapping.given("placeholders")
            for word in (bytes_array(each.encode()) for each in words):
                sizes[word[0]] |= 1 << len(word) % 63
                key = hash_of(word, 0, len(word))
                columns[key] = columns.get(key, 0) | 1 << column
        return cls(
            sizes, hash_table(np.array([*columns.items()], [("key", "i8"), ("columns", "i8")]))
        )


def bytes_array(text: bytes) -> Array:
    """Copy to a writable array: read-only ones would have every kernel compiled twice."""
    return np.frombuffer(bytearray(text), np.uint8)


def empty_cells(rows: int) -> Cells:
    return np.zeros((rows, len(COLUMNS) * CELL.itemsize), np.uint8).view(CELL)


def hash_table(rows: Array) -> Array:
    table = np.zeros(8 << len(rows).bit_length(), rows.dtype)
    put(table, rows)
    return table


def joined_texts(texts: pl.Series) -> tuple[bytes, Array]:
    """Give a column's texts end to end, and their bounds. A null is empty."""
    bounds = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(texts.str.len_bytes().fill_null(0).to_numpy(), out=bounds[1:])
    return texts.str.join("").cast(pl.Binary).item(), bounds


class FilledCells(NamedTuple):
    """Cells as a source fills them, before the arrays of items are spread."""

    cells: Cells  # the records' rows, and then the elements'
    owners: Array  # for each element the row of its record, ascending
    ranks: Array  # for each element the rank of its array
    marks: Array  # by record


def spread_items(text: Array, filled: FilledCells, records: Array, mapping: Mapping) -> RawRows:
    """Give a row to each element of an array of items, or else to its record."""
    cells, owners, ranks, marks = filled
    if not len(owners):
        return RawRows(text, cells[: len(records)], records, np.zeros(len(records), bool), marks)
    items = cells[len(records) : len(records) + len(owners), ITEM]
    for rank in mapping.line_item_ranks:  # `id` has the lowest rank.
        items["form"][(ranks == rank) & (items["rank"] == 1)] = ABSENT
    own = np.array([column in mapping.only_in_elements for column in range(len(COLUMNS))])
    spread = empty_cells(len(records) + len(owners))
    rows, is_further = np.empty(len(spread), np.int64), np.zeros(len(spread), bool)
    size = _spread(cells, len(records), owners, ranks, own, spread, rows, is_further)
    rows = rows[:size]
    return RawRows(text, spread[:size], records[rows], is_further[:size], marks[rows])


@inlined
def span_of(cell: Any) -> tuple[int, int]:
    return cell.start + 0, cell.start + cell.size  # as 64 bits, for which kernels are compiled


@kernel
def hash_of(text: Array, start: int, stop: int) -> int:
    key = 1
    for at in range(start, stop):
        key = (key ^ text[at]) * 0x100000001B3
    return key


@inlined
def offer(
    text: Array,
    start: int,
    stop: int,
    form: int,
    cells: Cells,
    row: int,
    column: int,
    rank: int,
    placeholders: Placeholders,
) -> None:
    """Put a value in its cell, unless that holds a better one."""
    while start < stop and (text[start] == _SPACE or 9 <= text[start] <= 13):
        start += 1
    while start < stop and (text[stop - 1] == _SPACE or 9 <= text[stop - 1] <= 13):
        stop -= 1
    # Spreadsheets and web pages also pad with no-break spaces.
    while stop - start > 1 and text[start] == 0xC2 and text[start + 1] == 0xA0:
        start += 2
    while stop - start > 1 and text[stop - 2] == 0xC2 and text[stop - 1] == 0xA0:
        stop -= 2
    if form == NUMBER:
        point = stop - 1
        while point > start and text[point] == _ZERO:
            point -= 1
        # 7.0 is 7, and so is a decimal's 7.000. A long float may have lost digits, and stays as is.
        if point > start and text[point] == _POINT and (point - start < 16 or stop - point > 2):
            stop = point
    if start == stop:
        form = EMPTY
    elif placeholders.sizes[text[start]] >> (stop - start) % 63 & 1:
        table = placeholders.table
        if table[slot_of(table, hash_of(text, start, stop))].columns >> column & 1:
            is_nan = (
                stop - start == 3
                and text[start + 1] == _LETTER_A
                and text[stop - 1] | 32 == _LETTER_N
            )
            form = NOT_A_NUMBER if is_nan else EMPTY
    cell = cells[row, column]
    if (min(form, TEXT), rank) > (min(cell.form, TEXT), cell.rank):
        cell.start, cell.size, cell.rank, cell.form = start, stop - start, rank, form


@kernel
def offer_column(
    text: Array,
    bounds: Array,
    form: int,
    cells: Cells,
    rows: Array,
    column: int,
    rank: int,
    placeholders: Placeholders,
) -> None:
    for at in range(len(rows)):
        offer(text, bounds[at], bounds[at + 1], form, cells, rows[at], column, rank, placeholders)


@kernel
def _best_forms(cells: Cells, rows: Array, columns: Array) -> None:
    for row in range(len(cells)):
        for column in range(len(columns)):
            form = cells[row, column].form
            rows[row], columns[column] = max(rows[row], form), max(columns[column], form)


@kernel
def _spread(
    cells: Cells,
    size: int,
    owners: Array,
    ranks: Array,
    only_in_elements: Array,
    spread: Cells,
    rows: Array,
    is_further: Array,
) -> int:
    count = first = 0
    for record in range(size):
        stop, best, before = first, 0, count
        while stop < len(owners) and owners[stop] == record:
            best, stop = max(best, ranks[stop]), stop + 1
        for element in range(size + first, size + stop):
            if ranks[element - size] != best:
                continue
            # An order's line may have a type or a time as well, which is not the order's.
            is_event = cells[element, TIME].form >= TEXT and (
                cells[element, TYPE].form != ABSENT or cells[record, TIME].form < TEXT
            )
            for column in range(cells.shape[1]):
                is_own = is_event and cells[element, column].form >= TEXT
                is_own |= is_event and column == TYPE and cells[record, TYPE].form < TEXT
                row = element if is_own or only_in_elements[column] else record
                spread[count, column] = cells[row, column]
            spread[count, ITEMS] = cells[record, ITEMS]
            rows[count], is_further[count] = record, count > before and not is_event
            count += 1
        if count == before:
            for column in range(cells.shape[1]):
                spread[count, column] = cells[record, column]
            rows[count], count = record, count + 1
        first = stop
    return count
