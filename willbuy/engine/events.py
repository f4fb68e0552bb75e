"""A batch of clicks, carts and buys as two arrays: fixed-size rows, and their ids' text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import key_of

TEXTS = ("session", "item", "category", "user")
NUMBERS = ("ts", "kind", "labelled", "price", "quantity")

TABLE = pl.Schema(
    dict.fromkeys(TEXTS, pl.String())
    | {"ts": pl.Int64(), "kind": pl.UInt8(), "labelled": pl.Boolean()}
    | {"price": pl.Float32(), "quantity": pl.Float32()}
)
"""Events as a data frame. It holds no nulls: a missing text is empty, a missing number 0."""

ROW = np.dtype(
    [
        ("ts", "<i8"),
        ("session", "<i8"),
        ("item", "<i8"),
        ("category", "<i8"),  # -1 for S, 0 for none, 1 to 12 as they are, else the text's key
        ("text_at", "<i8"),
        ("price", "<f4"),
        ("quantity", "<f4"),
        ("text_size", "<i4"),
        ("kind", "u1"),
        ("labelled", "?"),
        ("has_user", "?"),
        ("spare", "u1"),
    ]
)


@dataclass(frozen=True, slots=True)
class Events:
    """Rows that point into a text, where each has its TEXTS, NUL-terminated.

    Selecting rows shares the text; `pack` drops the text that no row uses.
    """

    rows: Array
    text: Array

    @classmethod
    def of(cls, text: bytes, size: int, **numbers: ArrayLike) -> Self:
        """Build events from their TEXTS, row after row, and columns of NUMBERS."""
        events = cls(np.zeros(size, ROW), np.frombuffer(text, np.uint8).copy())
        if text.count(0) != size * len(TEXTS):
            raise ValueError("An id holds a NUL character.")
        _index_text(events.rows, events.text)
        for name, column in numbers.items():
            events.rows[name] = column
        return events

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        """Build events from a TABLE."""
        lines = pl.concat_str(*TEXTS, pl.lit(""), separator="\0")
        text = frame.select(lines.str.join("").cast(pl.Binary)).item() if len(frame) else b""
        return cls.of(text, len(frame), **{name: frame[name].to_numpy() for name in NUMBERS})

    def to_frame(self) -> pl.DataFrame:
        ids = pl.Series([self.pack().text.tobytes()]).cast(pl.String).str.split("\0")[0][:-1]
        columns = {name: ids.gather_every(len(TEXTS), at) for at, name in enumerate(TEXTS)}
        return pl.DataFrame(columns | {name: self.rows[name].copy() for name in NUMBERS}, TABLE)

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """Join batches, keeping only the text in use."""
        rows = np.empty(sum(map(len, batches)), ROW)
        text = np.empty(sum(int(each.rows["text_size"].sum()) for each in batches), np.uint8)
        row = at = 0
        for each in batches:
            at = copy_rows(each.rows, each.text, rows[row:], text, at)
            row += len(each)
        return cls(rows, text)

    def pack(self) -> Self:
        return self.concat([self])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(select(self.rows, which), self.text)

    def texts(self, name: Literal["session", "item", "category", "user"]) -> list[str]:
        """Give one of the ids of every row."""
        joined = _gather_text(self.rows, self.text, TEXTS.index(name))
        return joined.tobytes().decode().split("\0")[:-1]


def select(records: Array, which: Array | slice) -> Array:
    """Index a record array: `take` and `compress` are several times faster than brackets."""
    if isinstance(which, slice):
        return np.ascontiguousarray(records[which])
    return records.compress(which) if which.dtype == bool else records.take(which)


@kernel
def copy_rows(rows: Array, text: Array, to_rows: Array, to_text: Array, at: int) -> int:
    """Copy rows, and their text to `at`. Give where the copied text ends."""
    for index in range(len(rows)):
        start, size = rows[index].text_at, rows[index].text_size
        for byte in range(size):
            to_text[at + byte] = text[start + byte]
        to_rows[index] = rows[index]
        to_rows[index].text_at = at
        at += size
    return at


@kernel
def _index_text(rows: Array, text: Array) -> None:
    at = 0
    for index in range(len(rows)):
        row = rows[index]
        row.text_at = at
        row.session, at = key_of(text, at)
        row.item, category = key_of(text, at)
        key, user = key_of(text, category)
        row.category = _category_code(text, category, user - 1 - category, key)
        at = key_of(text, user)[1]
        row.has_user = at > user + 1
        row.text_size = at - row.text_at


@kernel
def _category_code(text: Array, at: int, size: int, key: int) -> int:
    digit = np.int64(text[at]) - 48
    if size == 0:
        return 0
    if size == 1 and (text[at] == 83 or text[at] == 115):  # S or s
        return -1
    if size == 1 and 0 <= digit <= 9:
        return int(digit)
    if size == 2 and digit == 1 and 48 <= text[at + 1] <= 50:
        return int(text[at + 1]) - 38
    return key


@kernel
def _gather_text(rows: Array, text: Array, field: int) -> Array:
    size = 0
    for index in range(len(rows)):
        size += rows[index].text_size
    joined, size = np.empty(size, np.uint8), 0
    for index in range(len(rows)):
        at, passed = rows[index].text_at, 0
        while passed <= field:
            if passed == field:
                joined[size] = text[at]
                size += 1
            passed += text[at] == 0
            at += 1
    return joined[:size]


NO_EVENTS = Events(np.empty(0, ROW), np.empty(0, np.uint8))
