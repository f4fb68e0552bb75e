"""Files of predictions, and the challenge's `session;item,item` files."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Annotated

import msgspec
import polars as pl

from willbuy.ingest.records import parse_each
from willbuy.ingest.times import parse_times
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Item

_BASKET = re.compile(r"[^;,{]+;[^;]*")
_LISTS = ("items", "bought", "carted")
_VERDICTS = pl.Schema(
    dict.fromkeys(("id", "session", "user", "ended_at", *_LISTS), pl.String())
    | dict.fromkeys(("probability", "return_probability", "value"), pl.Float64())
    | dict.fromkeys(("will_buy", "in_sample", "holdout"), pl.Boolean())
)


class _Verdict(msgspec.Struct, gc=False):
    """What evaluation and the audience need of a prediction."""

    id: Annotated[str, msgspec.Meta(pattern=r"@[0-9]{1,15}\Z")]
    session: str
    ended_at: str
    probability: Annotated[float, msgspec.Meta(ge=0, le=1)]
    will_buy: bool
    items: list[Item]
    bought: list[str] | None = None
    in_sample: bool = False
    user: str | None = None
    carted: list[str] | None = None
    return_probability: float | None = None
    value: float | None = None
    holdout: bool | None = None


parse_verdict = msgspec.json.Decoder(_Verdict).decode


def verdict_table(verdicts: list[_Verdict]) -> pl.DataFrame:
    """Give predictions as columns, with the times of each visit's `first` click and its `end`."""
    columns = {name: list(map(attrgetter(name), verdicts)) for name in _VERDICTS}
    columns["items"] = [[each.item for each in items] for items in columns["items"]]
    labelled = pl.Series([each is not None for each in columns["bought"]], dtype=pl.Boolean)
    for name in _LISTS:  # Lists of lists are slow to convert, and no id holds a NUL.
        columns[name] = ["\0".join(items or ()) for items in columns[name]]
    table = pl.DataFrame(columns, _VERDICTS)
    return table.with_columns(
        pl.col(_LISTS).str.split("\0").list.filter(pl.element() != ""),
        labelled=labelled,
        first=pl.col("id").str.extract("@([0-9]+)$").cast(pl.Int64),
        end=parse_times(table["ended_at"], "auto"),
    )


def holds_baskets(path: Path) -> bool:
    """Tell a challenge file from a log or from prediction messages, by its first line."""
    first = next(_lines(path), (0, ""))[1] if path.is_file() else ""
    is_text = "\ufffd" not in first and "\0" not in first
    return is_text and bool(_BASKET.fullmatch(first)) and first != "sep=;"  # Excel's line in a CSV


def read_baskets(path: Path) -> pl.DataFrame:
    """Give `session` and its distinct `items`."""
    lines = []
    for number, line in _lines(path):
        if not _BASKET.fullmatch(line):
            raise WillbuyError(f"{path}, line {number}: {line[:60]!r} is not session;item,item.")
        lines.append(line)
    parts = pl.col("line").str.split_exact(";", 1)
    rows = pl.DataFrame({"line": lines}, {"line": pl.String}).select(
        session=parts.struct[0].str.strip_chars(), items=parts.struct[1].str.split(",")
    )
    items = pl.col("items").str.strip_chars()
    baskets = rows.explode("items").group_by("session", maintain_order=True)
    return baskets.agg(items.filter(items != "").unique())


def read_predictions(path: Path) -> pl.DataFrame:
    """Give a `verdict_table` of the first message of each id."""
    lines, tables = _lines(path), [verdict_table([])]
    while batch := dict(islice(lines, 100_000)):
        verdicts, failed = parse_each(parse_verdict, batch.values())
        tables.append(verdict_table(verdicts))
        timeless = dict.fromkeys(tables[-1]["end"].is_null().arg_true(), "ended_at is not a time")
        for place, error in (failed or timeless).items():
            raise WillbuyError(
                f"{path}, line {list(batch)[place]} is not a prediction: {error}. "
                "Give a file from `willbuy predict` or `willbuy tail predictions`."
            )
    return pl.concat(tables).unique("id", keep="first", maintain_order=True)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if line := line.strip():
                yield number, line
