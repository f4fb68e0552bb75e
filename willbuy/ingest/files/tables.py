"""Typed tables, split into cells: Parquet files and data frames."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from willbuy.ingest.mapping import REQUIRED, Mapping, plain
from willbuy.ingest.records import find_fields
from willbuy.ingest.validation import NUMBERS, WRONG_TYPE, RawRows
from willbuy.schemas.errors import WillbuyError


def choose_columns(header: Sequence[str], mapping: Mapping) -> dict[str, str]:
    """Give the column of each role, or say which is missing."""
    taken = mapping.columns(header)
    if "session" not in taken:
        taken = mapping.by_user().columns(header)
    taken.pop("items", None)
    if missing := [role for role in REQUIRED if role not in taken]:
        flags = ", ".join(f"--{role}-field" for role in missing)
        seen = ", ".join(repr(name[:30]) for name in header[:30])
        raise WillbuyError(
            f"found no column for the {' or the '.join(missing)} among {seen}. "
            f"Name the columns in a header, and set {flags}."
        )
    return taken


def wanted_columns(schema: pl.Schema, mapping: Mapping) -> list[str]:
    """Give the columns that a role may be in, or all if there are too few to go by."""
    paths = [path for names in mapping.fields.values() for path in names]
    heads = {plain(head) for path in paths for head in (path, path.partition(".")[0])}
    wanted = [name for name in schema if plain(name) in heads]
    if not any(schema[name].is_nested() for name in wanted):
        return list(dict.fromkeys(choose_columns(list(schema), mapping).values()))
    return wanted


def split_table(table: pl.DataFrame, first_row: int, mapping: Mapping) -> RawRows:
    """Split the `wanted_columns` of a table."""
    numbers = range(first_row, first_row + len(table))
    table = table.with_columns(pl.selectors.datetime().dt.epoch("ms"))
    if any(kind.is_nested() for kind in table.dtypes):
        return split_lines(table.write_ndjson().encode().splitlines(), numbers, mapping)
    taken = choose_columns(table.columns, mapping)
    rows = table.select(record=pl.int_range(numbers.start, numbers.stop), **taken)
    return RawRows(rows.with_columns(_as_text(role, rows[role].dtype) for role in taken), [], taken)


def _as_text(role: str, kind: pl.DataType) -> pl.Expr:
    cell = pl.col(role).fill_nan(None) if kind.is_float() else pl.col(role)
    if not kind.is_float() or role in NUMBERS:
        return cell.cast(pl.String)
    # One gap makes pandas turn whole ids into floats. A large one has then lost digits.
    exact = (cell == cell.round()) & (cell.abs() < (2**24 if kind == pl.Float32 else 2**53))
    whole = cell.cast(pl.Int64, strict=False).cast(pl.String)
    return pl.when(exact).then(whole).otherwise(WRONG_TYPE + cell.cast(pl.String)).alias(role)


def split_lines(lines: Sequence[bytes], numbers: Sequence[int], mapping: Mapping) -> RawRows:
    """Split JSON records of a log, where the user stands in if there are no session ids."""
    found = find_fields(lines, numbers, mapping)
    if "session" not in found.taken and "user" in found.taken:
        found = find_fields(lines, numbers, mapping.by_user())
    return found.cells()


def from_pandas(frame: Any) -> pl.DataFrame:
    """Convert by way of text: polars' own conversion needs pyarrow, and columns of one type."""
    columns = []
    for name, column in frame.items():
        if column.dtype.kind == "f":
            values = pl.Series(column.to_numpy(na_value=float("nan")))
        else:
            texts = column.astype(object).map(str).where(column.notna(), "")
            values = pl.Series(texts.tolist(), dtype=pl.String).replace("", None)
        columns.append(values.alias(str(name)))
    return pl.DataFrame(columns)
