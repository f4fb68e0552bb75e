"""Who was likely to buy and left."""

import csv
import io
import re
from pathlib import Path

import polars as pl

from willbuy.storage.home import write_bytes

# A spreadsheet runs the first kind of cell. It rewrites the others, except a short whole number.
_FORMULA = re.compile(r"[\s=+\-@'＝＋－＠]")
_VALUE = re.compile(
    r"(?![1-9][0-9]{0,10}$|0$)"
    r"([\d\s.,:/%$€£()+-]+(e[+-]?\d+|[ap]m)?|true|false|#.*"
    r"|[\d\s./-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[\d\s.,/-]*\d"
    r"|\d+[\s./-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})",
    re.IGNORECASE,
)
_INNER_FORMULA = re.compile(r"([;\t\r\n][\s\"]*)(?=[=+\-@])")  # where semicolons divide cells


def choose(
    visits: pl.DataFrame,
    seen: pl.DataFrame,
    timeout: int,
    top: int | None = None,
    min_probability: float | None = None,
) -> pl.DataFrame:
    """Give each person's likeliest visit that no buy of theirs has followed, likeliest first.

    `visits` is a `verdict_table`. `seen` has `session`, and its `user` or the time it `bought_at`.
    A person is a user, or a session that has none.
    """
    has_bought = pl.col("bought").list.len() > 0
    bought_at = pl.when(has_bought).then(pl.max_horizontal("first", pl.col("end") - timeout))
    seen = pl.concat([seen, visits.select("session", "user", bought_at=bought_at)])
    users = seen.select("session", "user").drop_nulls().unique()
    # A buy counts for its own user, and failing that for everyone who has used its session.
    buys = seen.drop_nulls("bought_at").join(users, "session", "left")
    buys = buys.with_columns(pl.coalesce("user", "user_right"))
    by_user = buys.group_by("user").agg(user_bought=pl.col("bought_at").max())
    by_session = buys.group_by("session").agg(session_bought=pl.col("bought_at").max())
    only_user = users.filter(pl.col("session").is_unique())

    likely = "will_buy" if min_probability is None else pl.col("probability") >= min_probability
    last_buy = pl.max_horizontal("user_bought", "session_bought")
    person = pl.struct("user", anonymous=pl.when(pl.col("user").is_null()).then("session"))
    left = (
        visits.filter(likely)
        .join(only_user, "session", "left")
        .with_columns(pl.coalesce("user", "user_right"))
        .join(by_user, "user", "left")
        .join(by_session, "session", "left")
        .filter(last_buy.is_null() | (last_buy < pl.col("first")))
        .sort("probability", "end", "id", descending=[True, True, False])
        .filter(person.is_first_distinct())
    )
    return left[:top].select("user", "session", "probability", "ended_at", "items", "carted")


def write_audience(path: Path, audience: pl.DataFrame) -> None:
    """Write CSV for a spreadsheet, or to a .jsonl file the ids exactly as they are."""
    if path.suffix.lower() == ".jsonl":
        write_bytes(path, [audience.write_ndjson().encode()])
        return
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(audience.columns)
    for user, session, probability, ended_at, items, carted in audience.iter_rows():
        texts = [user or "", session, ended_at, "|".join(items), "|".join(carted)]
        user, session, *rest = map(as_text, texts)
        writer.writerow([user, session, probability, *rest])
    text = table.getvalue()
    # Excel needs the byte-order mark for accents, and some other programs stumble over it.
    write_bytes(path, [text.encode("ascii" if text.isascii() else "utf-8-sig")])


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run or rewrite.

    >>> [as_text(cell) for cell in ("42", "007", "=1+1", "sku-1")]
    ['42', "'007", "'=1+1", 'sku-1']
    """
    guard = "'" if _FORMULA.match(cell) or _VALUE.fullmatch(cell) else ""
    return guard + _INNER_FORMULA.sub(r"\1'", cell)
