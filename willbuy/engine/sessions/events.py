"""A batch of events as two arrays: rows of a fixed size, and the text of their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import key_of
from willbuy.schemas.events import FIELDS, KINDS

_STORAGE: dict[str, tuple[str, pl.DataType]] = {
    "text": ("<i8", pl.String()),  # A row holds the text's key, or 0 if it is empty.
    "time": ("<i8", pl.Int64()),
    "amount": ("<f4", pl.Float32()),
    "count": ("<i4", pl.Int32()),
    "flag": ("?", pl.Boolean()),
    "kind": ("u1", pl.UInt8()),
}
_GIVEN = {field.name: field.type for field in FIELDS} | {"kind": "kind"}

TEXTS = tuple(name for name, kind in _GIVEN.items() if kind == "text")
NUMBERS = tuple(name for name in _GIVEN if name not in TEXTS)

TABLE = pl.Schema({name: _STORAGE[_GIVEN[name]][1] for name in TEXTS + NUMBERS})
"""Events as a data frame. It holds no nulls: a missing text is empty, a missing number 0."""

ARRIVAL = (
    "known",  # when the stream learned of it: its time or, if that had passed, the watermark
    "misdated",  # the time that it came with, if that was in the future and `ts` is corrected
)
"""The columns that say how an event arrived. In a file, each is known at its own time."""

LINKED = {
    "origin": "<i8",  # the key of the first session that was linked to the user
    "other_seconds": "<u2",  # since the user's last click in another session that is still open
    "other_clicks": "u1",  # the user's clicks and carts up to that one, since their last pause
    "other_carts": "u1",
    "other_buys": "u1",
}
"""The columns of the link rows that `links` adds to visits. In all other rows they are 0."""

_DERIVED = (*ARRIVAL, *LINKED)
_COLUMNS = [(name, _STORAGE[_GIVEN[name]][0]) for name in TEXTS + NUMBERS] + [*LINKED.items()]
_COLUMNS += [(name, "<i8") for name in (*ARRIVAL, "text_at")] + [("text_size", "<i4")]
ROW = np.dtype(sorted(_COLUMNS, key=lambda column: -np.dtype(column[1]).itemsize), align=True)
"""An event in memory. The keys of its TEXTS come first."""

Rows: TypeAlias = Array
"""An array of ROW."""

IS_CLICK = np.array([kind.part == "click" for kind in KINDS])
"""By kind: whether it begins or extends a visit, as a product view and a cart event do."""
IS_CONTEXT = np.array([kind.part == "context" for kind in KINDS])
"""By kind: whether it only tells more of a visit, as another page or a checkout step does."""

_FLAGS = tuple(name for name in NUMBERS if _GIVEN[name] == "flag")
_TEXT_COUNT, _ROW_WORDS = len(TEXTS), ROW.itemsize // 8


@dataclass(frozen=True, slots=True)
class Events:
    """Rows that point into a text, where each has its TEXTS, NUL-terminated.

    Selecting rows shares the text; `pack` drops the text that no row uses.
    """

    rows: Rows
    text: Array

    @classmethod
    def of(cls, text: bytes, size: int, texts: Sequence[str] = TEXTS, **numbers: ArrayLike) -> Self:
        """Build events from the named `texts`, row after row, and columns of numbers.

        The names are in the order of TEXTS. The fields that are left out are absent.
        """
        if text.count(0) != size * len(texts):
            raise ValueError("An id holds a NUL character.")
        rows, room = np.zeros(size, ROW), len(text) + size * (len(TEXTS) - len(texts))
        events = cls(rows, np.empty(room, np.uint8))
        is_given = np.array([name in texts for name in TEXTS])
        _index_text(np.frombuffer(text, np.uint8), is_given, rows, rows.view("<i8"), events.text)
        defaults = dict.fromkeys(_FLAGS, True) | {"known": numbers.get("ts", 0)}
        for name, column in (defaults | numbers).items():
            rows[name] = column
        return events

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        """Build events from a TABLE, or from those of its columns that the frame has."""
        texts = [name for name in TEXTS if name in frame]
        lines = pl.concat_str(*texts, pl.lit(""), separator="\0")
        text = frame.select(lines.str.join("").cast(pl.Binary)).item() if len(frame) else b""
        numbers = {name: frame[name].to_numpy() for name in NUMBERS + _DERIVED if name in frame}
        return cls.of(text, len(frame), texts, **numbers)

    def to_frame(self, *, with_arrival: bool = False) -> pl.DataFrame:
        """Give a TABLE."""
        ids = pl.Series([self.pack().text.tobytes()]).cast(pl.String).str.split("\0")[0][:-1]
        columns = {name: ids.gather_every(len(TEXTS), at) for at, name in enumerate(TEXTS)}
        frame = pl.DataFrame(columns | {name: self.rows[name].copy() for name in NUMBERS}, TABLE)
        arrival = (pl.Series(name, self.rows[name].copy()) for name in _DERIVED)
        return frame.with_columns(arrival) if with_arrival else frame

    def to_columns(self) -> dict[str, Array]:
        """Give named columns for storing. Those that say nothing are left out.

        A release with more fields can read them, which it could not if they were rows.
        """
        rows = self.rows
        columns = {name: rows[name] for name in NUMBERS + _DERIVED}
        absent = dict.fromkeys(_FLAGS, True) | {"known": rows["ts"]}
        return {
            "texts": np.frombuffer(" ".join(TEXTS).encode(), np.uint8),
            "text": _gather_rows_text(rows, self.text),
        } | {name: each for name, each in columns.items() if (each != absent.get(name, 0)).any()}

    @classmethod
    def from_columns(cls, stored: Mapping[str, bytearray]) -> Self:
        texts, text = stored["texts"].decode().split(), bytes(stored["text"])
        present = (name for name in NUMBERS + _DERIVED if name in stored)
        numbers = {name: np.frombuffer(stored[name], ROW[name]) for name in present}
        return cls.of(text, text.count(0) // len(texts), texts, **numbers)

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

    def texts(self, name: str) -> list[str]:
        """Give one of the TEXTS of every row."""
        joined = _gather_text(self.rows, self.text, TEXTS.index(name))
        return joined.tobytes().decode().split("\0")[:-1]


def keys_of(texts: Sequence[str]) -> Array:
    """Give the keys that rows hold for these texts."""
    joined = "".join(f"{text}\0" for text in texts).encode(errors="surrogateescape")
    return Events.of(joined, len(texts), TEXTS[:1]).rows[TEXTS[0]].copy()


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
def _index_text(given: Array, is_given: Array, rows: Rows, words: Array, text: Array) -> None:
    """Copy each row's texts, with empty ones for those not given, and write their keys."""
    start = at = 0
    for index in range(len(rows)):
        rows[index].text_at = at
        for field in range(_TEXT_COUNT):
            if is_given[field]:
                key, stop = key_of(given, start)
                words[index * _ROW_WORDS + field] = key if stop > start + 1 else 0
                for byte in range(start, stop - 1):
                    text[at] = given[byte]
                    at += 1
                start = stop
            text[at] = 0
            at += 1
        rows[index].text_size = at - rows[index].text_at


@kernel
def _gather_rows_text(rows: Rows, text: Array) -> Array:
    size = 0
    for index in range(len(rows)):
        size += rows[index].text_size
    joined, size = np.empty(size, np.uint8), 0
    for index in range(len(rows)):
        for byte in range(rows[index].text_at, rows[index].text_at + rows[index].text_size):
            joined[size] = text[byte]
            size += 1
    return joined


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
