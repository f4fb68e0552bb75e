"""CSV and its kin, split into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import polars as pl

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, MAX_RECORD_BYTES
from willbuy.schemas.mapping import REQUIRED, Mapping, plain
from willbuy.storage.logs.cells import Cells, Fault
from willbuy.storage.logs.tables import choose_columns
from willbuy.storage.logs.times import parse_times

_SEPARATORS = ",;\t| "
_TITLE_LINES = 30
_NULLS = ["", "NULL", "null", "\\N", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "(not set)"]


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    above: int  # lines above the first row: a title and the header
    width: int
    places: dict[str, int]  # by role
    taken: dict[str, str]

    @classmethod
    def of(cls, text: str, mapping: Mapping, kind: int | None) -> Self:
        """Find the header, or else the first row in YOOCHOOSE's order of columns."""
        lines = text[:MAX_RECORD_BYTES].split("\n", _TITLE_LINES)[:_TITLE_LINES]
        rows = [
            (above, separator, [cell.strip() for cell in _cells_of(line, separator)])
            for above, line in enumerate(lines)
            for separator in _SEPARATORS
        ]
        rows = [row for row in rows if len(row[2]) > 1]

        def likeness(row: tuple[int, str, list[str]]) -> tuple[int, int]:
            known = mapping.columns(row[2])
            return 0 if row[1] == " " and len(known) < 3 else len(known), len(row[2]) * (row[0] < 1)

        above, separator, header = max(rows, key=likeness, default=(0, ",", lines[:1]))
        if len(mapping.columns(header)) < 2 and (first := _first_event(rows)):
            above, separator, cells = first
            is_buys = kind == BUY if kind is not None else len(cells) > 4 and bool(cells[4])
            roles = [*REQUIRED, *(("price", "quantity") if is_buys else ("category",))]
            if not any(cells[len(roles) :]):
                places = {role: place for place, role in enumerate(roles)}
                taken = {role: f"column {place + 1}" for role, place in places.items()}
                return cls(separator, above, len(roles), places, taken)
        taken = choose_columns(header, mapping)
        for name in taken.values():
            if header.count(name) > 1:
                raise WillbuyError(f"two columns are named {name!r}. Rename one of them.")
        places = {role: header.index(name) for role, name in taken.items()}
        return cls(separator, above + 1, len(header), places, taken)


def split_rows(blocks: Iterable[tuple[int, str]], layout: Layout) -> Iterator[Cells]:
    """Split blocks of whole rows, each given with the number of its first line."""
    above = layout.above
    for line, text in blocks:
        text, line, above = text.split("\n", above)[-1], line + above, 0
        rows, faults = _split_quickly(text, line, layout) or _split_with_care(text, line, layout)
        roles = pl.col(list(layout.places))
        rows = rows.with_columns(pl.exclude("record").str.strip_chars())
        rows = rows.with_columns(pl.when(~roles.is_in(_NULLS)).then(roles))
        is_header = pl.col("time").eq_missing(layout.taken["time"])  # as in files joined by `cat`
        rows = rows.filter(pl.any_horizontal(roles.is_not_null()) & ~is_header)

        detail = f"The row has more than {layout.width} columns. Quote cells that hold a separator."
        faults += [(at, "columns", detail) for at in rows.filter(pl.col("spare") != "")["record"]]
        if "\ufffd" in text:
            garbled = rows.filter(pl.any_horizontal(roles.str.contains("\ufffd")))["record"]
            detail = "The text is in another encoding. Set --encoding, for example to cp1252."
            faults += [(at, "encoding", detail) for at in garbled]
        if plain(layout.taken.get("type", "type")) != "type":  # Only our own clicks may have none.
            rows = rows.with_columns(pl.col("type").fill_null(""))
        yield Cells(rows.drop("spare"), faults, layout.taken)


def _split_quickly(text: str, line: int, layout: Layout) -> tuple[pl.DataFrame, list[Fault]] | None:
    """Split with polars, if each line is one well-formed row."""
    if f'{layout.separator} "' in text:
        return None
    places = layout.places | {"spare": layout.width}
    header = layout.separator.join(map(str, range(layout.width + 1)))
    try:
        rows = pl.read_csv(
            f"{header}\n{text}".encode(),
            separator=layout.separator,
            columns=sorted(set(places.values())),
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        return None
    if len(rows) != text.count("\n"):
        return None
    cells = {role: pl.col(str(place)) for role, place in places.items()}
    return rows.select(record=pl.int_range(line, line + len(rows)), **cells), []


def _split_with_care(text: str, line: int, layout: Layout) -> tuple[pl.DataFrame, list[Fault]]:
    """Split rows that span lines, and lose only its own line to a stray quote."""
    lines, places = text.split("\n"), layout.places | {"spare": layout.width}
    rows, faults, at = [], [], 0
    while at < len(lines):
        start = at
        rest = (lines[each] + "\n" for each in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=layout.separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                cells += [""] * (layout.width + 1 - len(cells))
                rows.append((line + at, *(cells[place] for place in places.values())))
                at = start + reader.line_num
        except csv.Error as error:
            faults.append((line + at, "quotes", f"The row's quotes do not pair up: {error}."))
            at += 1
    schema = pl.Schema({"record": pl.Int64()} | dict.fromkeys(places, pl.String()))
    return pl.DataFrame(rows, schema, orient="row"), faults


def _cells_of(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _first_event(rows: list[tuple[int, str, list[str]]]) -> tuple[int, str, list[str]] | None:
    """Find the first row with a time in its second cell, or a broken one of that shape above it."""
    rows = [row for row in rows if len(row[2]) >= len(REQUIRED)]
    times = pl.Series([cells[1] for _, _, cells in rows], dtype=pl.String)
    is_time = parse_times(times, "dmy").is_not_null() | parse_times(times, "mdy").is_not_null()
    if not is_time.any():
        return None
    _, separator, cells = rows[is_time.arg_true()[0]]
    alike = (row for row in rows if row[1] == separator and re.search(r"\d", row[2][1]))
    return next(alike)[0], separator, cells
