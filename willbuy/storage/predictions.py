"""Files of predictions, and the challenge's `session;item,item` files."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
import polars as pl

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Item
from willbuy.storage.logs.times import parse_times

_BASKET = re.compile(r"[^;,{]+;[^;]*")
_VERDICTS = pl.Schema(
    dict.fromkeys(("id", "session", "ended_at"), pl.String())
    | {"probability": pl.Float64(), "will_buy": pl.Boolean(), "in_sample": pl.Boolean()}
    | {"items": pl.List(pl.String())}
)


class _Verdict(msgspec.Struct):
    """What evaluation needs of a prediction."""

    id: Annotated[str, msgspec.Meta(pattern=r"@[0-9]{1,15}\Z")]
    session: str
    ended_at: str
    probability: Annotated[float, msgspec.Meta(ge=0, le=1)]
    will_buy: bool
    items: list[Item]
    in_sample: bool = False


def holds_baskets(path: Path) -> bool:
    """Tell a challenge file from a log or from prediction messages, by its first line."""
    first = next(_lines(path), (0, ""))[1] if path.is_file() else ""
    return bool(_BASKET.fullmatch(first)) and "\ufffd" not in first and "\0" not in first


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
    """Give the first message of each id, with its visit's `first` click and its `end`."""
    decode, lines = msgspec.json.Decoder(_Verdict).decode, _lines(path)
    frames = [_VERDICTS.to_frame()]
    while batch := list(islice(lines, 100_000)):
        verdicts = []
        for number, line in batch:
            try:
                verdicts.append(decode(line))
            except (ValueError, RecursionError) as error:
                raise WillbuyError(
                    f"{path}, line {number} is not a prediction: {error}. "
                    "Give a file from `willbuy predict` or `willbuy tail predictions`."
                ) from None
        columns = {name: [getattr(each, name) for each in verdicts] for name in _VERDICTS}
        # Lists of lists are slow to convert, and no id holds a NUL.
        columns["items"] = ["\0".join(each.item for each in items) for items in columns["items"]]
        frame = pl.DataFrame(columns, {**_VERDICTS, "items": pl.String})
        frames.append(frame.with_columns(pl.col("items").str.split("\0").list.set_difference([""])))
    rows = pl.concat(frames).unique("id", keep="first", maintain_order=True)
    ends = parse_times(rows["ended_at"], "auto")
    if ends.has_nulls():
        wrong = rows["id"].filter(ends.is_null())[0]
        raise WillbuyError(f"{path}: the ended_at of {wrong!r} is not an ISO time.")
    first = pl.col("id").str.extract("@([0-9]+)$").cast(pl.Int64)
    return rows.with_columns(first=first, end=ends).drop("id", "ended_at")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if line := line.strip():
                yield number, line
