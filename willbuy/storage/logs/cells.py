"""The rules that turn cells of text into events, whatever file or topic they came from."""

from dataclasses import dataclass

import polars as pl

from willbuy.engine.events import TABLE, TEXTS
from willbuy.schemas.events import BUY, MAX_ID_BYTES
from willbuy.schemas.mapping import REQUIRED, Mapping, plain
from willbuy.storage.logs.times import needs_date_order, parse_times

ROLES = (*TEXTS, "time", "type", "price", "quantity", "labelled")

Fault = tuple[int, str, str]
"""A record's number, a short cause, and a sentence about it."""

FAULTS = pl.Schema({"record": pl.Int64(), "cause": pl.String(), "detail": pl.String()})


@dataclass(frozen=True, slots=True)
class Cells:
    """A `record` number and text columns for some of the ROLES; an order takes several rows."""

    rows: pl.DataFrame
    faults: list[Fault]  # records that could not be split into cells
    taken: dict[str, str]  # the shop's name for each role


@dataclass(frozen=True, slots=True)
class Checked:
    events: pl.DataFrame  # a TABLE with `record`
    faults: pl.DataFrame  # FAULTS, one for each bad record, in order
    ignored: dict[str, int]  # records by event type


def check(cells: Cells, mapping: Mapping, kind: int) -> Checked:
    """Keep the records that are right in every row. `kind` is that of a row with no type."""
    rows = cells.rows.with_columns(
        pl.lit(None, pl.String).alias(role) for role in ROLES if role not in cells.rows
    )
    kinds = {name: mapping.kinds.get(plain(name)) for name in rows["type"].drop_nulls().unique()}
    told = pl.col("type").replace_strict(kinds | {"": kind}, default=kind, return_dtype=pl.UInt8)
    rows = rows.with_columns(kind=told)
    ignored = {}
    if rows["kind"].has_nulls():
        others = rows.filter(pl.col("kind").is_null()).unique("record")
        ignored = dict(others["type"].str.head(40).value_counts().rows())
        rows = rows.drop_nulls("kind")

    # Only what the messages carry is kept, so that a replayed log equals the log.
    is_buy = pl.col("kind") == BUY
    rows = rows.with_columns(
        pl.when(is_buy).then(pl.col("price", "quantity")),
        pl.when(~is_buy).then(pl.col("category", "labelled")),
        ts=parse_times(rows["time"], mapping.date_order),
    )
    rows = rows.with_columns(
        _numbers(rows[role]).alias(f"{role}_number") for role in ("price", "quantity")
    )
    rules = _rules([role for role in ROLES if rows[role].null_count() < len(rows)], mapping)
    broken = rows.select(pl.any_horizontal(wrong for wrong, _, _ in rules)).to_series()
    faults = pl.DataFrame(cells.faults, FAULTS, orient="row")
    if broken.any():
        found = rows.filter(broken).select(
            "record",
            cause=pl.coalesce(pl.when(wrong).then(pl.lit(cause)) for wrong, cause, _ in rules),
            detail=pl.coalesce(pl.when(wrong).then(detail) for wrong, _, detail in rules),
        )
        faults = pl.concat([faults, found])
    if len(faults):
        faults = faults.unique("record", keep="first").sort("record")
        rows = rows.filter(~pl.col("record").is_in(faults["record"].implode()))
    events = rows.with_columns(
        pl.col(TEXTS).fill_null(""),
        labelled=pl.col("labelled").str.to_lowercase().ne_missing("false"),
        price=pl.col("price_number").fill_null(0),
        quantity=pl.col("quantity_number").fill_null(0),
    )
    return Checked(events.select(*TABLE, "record"), faults, ignored)


def _rules(filled: list[str], mapping: Mapping) -> list[tuple[pl.Expr, str, pl.Expr]]:
    """List what can be wrong with a row, with a cause and a sentence. The first one counts."""
    rules = []

    def rule(role: str, wrong: pl.Expr, cause: str, detail: str) -> None:
        if role in filled or (role in REQUIRED and cause == "missing_field"):
            shown = pl.col(role).str.head(40).str.replace_all(r"\p{Cc}", "?").fill_null("")
            before, quoted, after = detail.partition("{}")
            parts = [pl.lit(before), *([shown, pl.lit(after)] if quoted else [])]
            rules.append((wrong, cause, pl.concat_str(parts)))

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
    if mapping.date_order == "auto":
        detail = "Day and month are ambiguous in '{}'. Set --date-order to dmy or mdy."
        rule("time", unread & needs_date_order(pl.col("time")), "ambiguous_date", detail)
    detail = "'{}' is not a date and time since 1990. Use ISO 8601 or epoch milliseconds."
    rule("time", unread, "bad_time", detail)
    for role in ("price", "quantity"):
        wrong = (pl.col(role) != "") & ~pl.col(f"{role}_number").is_finite().fill_null(False)
        rule(role, wrong, "bad_number", f"The {role} '{{}}' is not a number.")
    wrong = ~pl.col("labelled").str.to_lowercase().is_in(["true", "false", ""])
    rule("labelled", wrong, "wrong_type", "labelled is '{}', not true or false.")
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
