"""The rules that turn cells of text into events, whatever file or topic they came from."""

import functools
from dataclasses import dataclass

import polars as pl

from willbuy.engine.sessions.events import TABLE, TEXTS
from willbuy.ingest.mapping import REQUIRED, Mapping
from willbuy.ingest.times import needs_date_order, parse_times
from willbuy.schemas.events import BUY, MAX_ID_BYTES

NUMBERS = ("time", "price", "quantity")

WRONG_TYPE = "\0\0"
"""Begins a cell whose value had the wrong type. That matters only in a row that needs it."""

RowError = tuple[int, str, str]
"""A record's number, a short cause, and a sentence about it."""

_DEFAULTS = (
    dict.fromkeys(TEXTS, pl.lit(""))
    | {"ts": pl.col("ts"), "kind": pl.col("kind"), "labelled": pl.lit(True)}
    | dict.fromkeys(("price", "quantity"), pl.lit(0, pl.Float32))
    | {name: pl.lit(0, TABLE[name]) for name in ("visit_number", "first_seen")}
)


@dataclass(frozen=True, slots=True)
class RawRows:
    """A `record` number and a text column for each role found. An order takes several rows."""

    rows: pl.DataFrame
    faults: list[RowError]  # records that could not be split into cells
    taken: dict[str, str]  # the shop's name for each role
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ValidatedRows:
    events: pl.DataFrame  # a TABLE with `record`
    faults: list[RowError]  # one for each bad record, in order
    ignored: dict[str, int]  # records by event type


def check(cells: RawRows, mapping: Mapping, kind: int) -> ValidatedRows:
    """Keep the records that are right in every row. `kind` is that of a row with no type."""
    rows = cells.rows
    ignored: dict[str, int] = {}
    if "type" in rows:
        rows, ignored = _with_kinds(rows, mapping, kind, cells.faults)
    else:
        rows = rows.with_columns(kind=pl.lit(kind, pl.UInt8))
    # Only what the messages carry is kept, so that a replayed log equals the log.
    is_buy = pl.col("kind") == BUY
    needs = {"price": is_buy, "quantity": is_buy, "category": ~is_buy, "labelled": ~is_buy}
    rows = rows.with_columns(
        *(pl.when(needs[role]).then(role) for role in needs if role in rows),
        *(pl.lit(None, pl.String).alias(role) for role in REQUIRED if role not in rows),
    )
    amounts = [role for role in ("price", "quantity") if role in rows]
    rows = rows.with_columns(
        *(_numbers(rows[role]).alias(f"{role}_number") for role in amounts),
        ts=parse_times(rows["time"], mapping.date_order),
    )

    rules = _rules(frozenset(rows.columns), mapping.date_order)
    broken = rows.select(wrong.alias(str(at)) for at, (wrong, _, _) in enumerate(rules))
    first = {fault[0]: fault for fault in reversed(cells.faults)}
    for wrong, (_, cause, (role, detail)) in zip(broken, rules, strict=True):
        if wrong.any():
            for record, text in rows["record", role].filter(wrong).iter_rows():
                if record not in first:
                    shown = repr((text or "").removeprefix(WRONG_TYPE)[:40])
                    first[record] = record, cause, detail.replace("{}", shown)
    if faults := sorted(first.values()):
        rows = rows.filter(~pl.col("record").is_in(list(first)))

    given = {role: pl.col(role).fill_null("") for role in TEXTS if role in rows}
    given |= {role: pl.col(f"{role}_number").fill_null(0) for role in amounts}
    if "labelled" in rows:
        given["labelled"] = pl.col("labelled").str.to_lowercase().ne_missing("false")
    return ValidatedRows(
        rows.select("record", **_DEFAULTS | given)["record", *TABLE], faults, ignored
    )


def _with_kinds(
    rows: pl.DataFrame, mapping: Mapping, kind: int, faults: list[RowError]
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Add `kind`, and take out the records of other types."""
    names = [name for name in rows["type"].unique() if name and not name.startswith(WRONG_TYPE)]
    kinds = {name: mapping.kind(name) for name in names}
    told = rows["type"].replace_strict(kinds | {"": kind}, default=kind, return_dtype=pl.UInt8)
    rows = rows.with_columns(kind=told)
    if not told.has_nulls():
        return rows, {}
    is_sound = ~pl.col("record").is_in([record for record, _, _ in faults])
    others = rows.filter(told.is_null(), is_sound, pl.col("record").is_first_distinct())
    return rows.drop_nulls("kind"), dict(others["type"].str.head(40).value_counts().rows())


@functools.cache
def _rules(columns: frozenset[str], date_order: str) -> list[tuple[pl.Expr, str, tuple[str, str]]]:
    """List what can be wrong with a row: the cause, the cell and a sentence. The first counts."""
    rules = []

    def rule(role: str, wrong: pl.Expr, cause: str, detail: str) -> None:
        if role in columns:
            rules.append((wrong, cause, (role, detail)))

    for role in (*TEXTS, *NUMBERS, "type", "labelled"):
        wrong = pl.col(role).str.starts_with(WRONG_TYPE)
        rule(role, wrong, "wrong_type", f"The {role} cannot be {{}}.")
    for role in (*REQUIRED, "type"):
        empty = pl.col(role) == "" if role == "type" else pl.col(role).fill_null("") == ""
        detail = f"The {role} is missing. If it has another name, set --{role}-field."
        rule(role, empty, "missing_field", detail)
    for role in TEXTS:
        text = pl.col(role)
        too_long = text.str.len_bytes() > MAX_ID_BYTES
        rule(role, too_long, "too_long", f"The {role} is longer than {MAX_ID_BYTES} bytes.")
        rule(role, text.str.contains("\0", literal=True), "bad_id", f"The {role} holds a NUL.")
    unread = pl.col("ts").is_null()
    if date_order == "auto":
        ambiguous = needs_date_order(pl.when(unread).then("time"))
        detail = "Day and month are ambiguous in {}. Set --date-order to dmy or mdy."
        rule("time", ambiguous, "ambiguous_date", detail)
    detail = "{} is not a date and time since 1990. Use ISO 8601 or epoch milliseconds."
    rule("time", unread, "bad_time", detail)
    for role in ("price", "quantity"):
        wrong = (pl.col(role) != "") & ~pl.col(f"{role}_number").is_finite().fill_null(False)
        rule(role, wrong, "bad_number", f"The {role} {{}} is not a number.")
    wrong = ~pl.col("labelled").str.to_lowercase().is_in(["true", "false", ""])
    rule("labelled", wrong, "wrong_type", "labelled is {}, not true or false.")
    return rules


def _numbers(texts: pl.Series) -> pl.Series:
    """Read 1234.5, and also 1234,5 or 1.234,50 € or $1,234.50."""
    numbers = texts.cast(pl.Float64, strict=False)
    if numbers.null_count() > texts.null_count():
        bare = pl.col("text").str.replace_all(r"[\p{Sc}\s'’]|^[A-Z]{3}|[A-Z]{3}$", "")
        grouped = bare.str.contains(r"^-?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?$")
        pointed = (
            pl.when(grouped)
            .then(bare.str.replace_all(",", ""))
            .when(bare.str.contains(r",|\..*\."))
            .then(bare.str.replace_all(".", "", literal=True).str.replace(",", "."))
            .otherwise(bare)
        )
        numbers = texts.to_frame("text").select(pointed.cast(pl.Float64, strict=False)).to_series()
    return numbers.cast(pl.Float32)
