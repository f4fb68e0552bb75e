"""CSV and its kin, split into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import polars as pl

from willbuy.engine.sessions.events import TEXTS
from willbuy.ingest.files.tables import choose_columns
from willbuy.ingest.mapping import REQUIRED, Mapping, plain
from willbuy.ingest.times import parse_times
from willbuy.ingest.validation import RawRows, RowError
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, MAX_RECORD_BYTES

_SEPARATORS = ",;\t|"
_TITLE_LINES = 30
_AS_FLOAT = r"^[0-9]+\.0$"  # as pandas writes every id of a column that has a gap
_NULLS = ["", "NULL", "null", "\\N", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "(not set)"]
_NULLS += ["#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"]


class _Line(NamedTuple):
    """One way to read one of a file's first lines."""

    above: int
    separator: str
    cells: list[str]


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
        if "\0" in text[:4]:
            raise WillbuyError("this is not text in the encoding set. Try --encoding utf-16.")
        lines = text[:MAX_RECORD_BYTES].split("\n", _TITLE_LINES)[:_TITLE_LINES]
        rows = [
            _Line(above, separator, [cell.strip() for cell in _cells_of(line, separator)])
            for above, line in enumerate(lines)
            for separator in [each for each in _SEPARATORS if each in line] or " "
        ]
        rows = [row for row in rows if len(row.cells) > 1]

        def likeness(row: _Line) -> tuple[int, int]:
            return len(mapping.columns(row.cells)), len(row.cells)

        above, separator, header = max(rows, key=likeness, default=_Line(0, ",", lines[:1]))
        if len(mapping.columns(header)) < 2 and (first := _first_event(rows, mapping)):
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
        dates = [name for name in header if plain(name) == "date"]
        if dates and plain(taken["time"]) == "time":
            taken["date"] = dates[0]
        places = {role: header.index(name) for role, name in taken.items()}
        return cls(separator, above + 1, len(header), places, taken)


def split_rows(blocks: Iterable[tuple[int, str]], layout: Layout) -> Iterator[RawRows]:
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
        if "date" in rows:
            is_clock = pl.col("time").str.contains("^[0-9]{1,2}:")
            whole = pl.concat_str("date", "time", separator=" ")
            rows = rows.with_columns(time=pl.when(is_clock).then(whole).otherwise("time"))
        yield _with_ids_as_typed(RawRows(rows.drop("spare"), faults, layout.taken), text)


def _with_ids_as_typed(cells: RawRows, text: str) -> RawRows:
    """Undo, refuse or point out what programs do to ids that they take for numbers."""
    rows, faults, notes = cells.rows, list(cells.faults), []
    for role in filter(rows.__contains__, TEXTS):
        ids, sample = rows[role], rows[role].drop_nulls().head(100)
        if len(sample) and all(each.str.contains(_AS_FLOAT).all() for each in (sample, ids)):
            rows = rows.with_columns(ids.str.strip_suffix(".0"))
        if "+" in text:
            rounded = rows.filter(ids.str.contains(r"^[0-9]([.,][0-9]+)?[Ee]\+[0-9]+$"))
            detail = f"A spreadsheet has rounded the {role}, as in 2.1E+18. Export ids as text."
            faults += [(at, "bad_id", detail) for at in rounded["record"]]
        if sample.str.contains(r"^[1-9][0-9]{0,2}([,.'\s][0-9]{3})+$").any():
            notes.append(f"Mind: the {role} ids are read as text, thousands separators and all.")
    return RawRows(rows, faults, cells.taken, tuple(notes))


def _split_quickly(
    text: str, line: int, layout: Layout
) -> tuple[pl.DataFrame, list[RowError]] | None:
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


def _split_with_care(text: str, line: int, layout: Layout) -> tuple[pl.DataFrame, list[RowError]]:
    """Split rows that span lines, and lose only its own line to a stray quote."""
    lines, places = text.split("\n"), layout.places | {"spare": layout.width}
    rows, faults, at, read_twice = [], [], 0, 0
    while at < len(lines):
        start = at
        rest = (lines[each] + "\n" for each in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=layout.separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                wanted = ("".join(cells[place : place + 1]) for place in places.values())
                rows.append((line + at, *wanted))
                at = start + reader.line_num
        except csv.Error as error:
            faults.append((line + at, "quotes", f"The row's quotes do not pair up: {error}."))
            at += 1
            if (read_twice := read_twice + start + reader.line_num - at) > 20 * len(lines) + 10**4:
                raise WillbuyError(f"quotes do not pair up from line {faults[0][0]} on.") from None
    schema = pl.Schema({"record": pl.Int64()} | dict.fromkeys(places, pl.String()))
    return pl.DataFrame(rows, schema, orient="row"), faults


def _cells_of(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _first_event(rows: list[_Line], mapping: Mapping) -> _Line | None:
    """Find where a file with no header begins: at a row with a time in its second cell."""
    rows = [row for row in rows if len(row.cells) >= len(REQUIRED)]
    times = pl.Series([row.cells[1] for row in rows], dtype=pl.String)
    is_time = parse_times(times, "dmy").is_not_null() | parse_times(times, "mdy").is_not_null()
    if not is_time.any():
        return None
    first = rows[is_time.to_list().index(True)]
    if any(mapping.kind(cell) is not None for cell in first.cells):
        return None  # YOOCHOOSE's layout has no event types.
    for row in reversed(rows):  # Above it may lie broken rows, or a header with unknown names.
        is_full = sum(map(bool, row.cells)) >= max(sum(map(bool, first.cells)), len(REQUIRED))
        if row.above < first.above and row.separator == first.separator and is_full:
            if not re.search("[0-9]", row.cells[0] + row.cells[2]):
                return None
            first = first._replace(above=row.above)
    return first
