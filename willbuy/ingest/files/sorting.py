"""A sort by time for more events than fit in memory."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import polars as pl


@dataclass(frozen=True, slots=True)
class _Piece:
    first: int
    rows: pl.DataFrame | slice  # in memory, or bytes of the spill file


class TimeSort:
    """Sorts runs of rows as they come and spills them in pieces, to merge those on reading."""

    def __init__(self, run: int = 2_000_000, piece: int = 10_000, chunk: int = 250_000) -> None:
        self._run, self._piece, self._chunk = run, piece, chunk
        self._held: list[pl.DataFrame] = []
        self._spilled: list[_Piece] = []
        self._file: IO[bytes] | None = None

    def add(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        if sum(map(len, self._held)) < self._run:
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="willbuy-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for piece in self._held_pieces():
            start = self._file.tell()
            self._file.write(piece.write_ipc_stream(None, compression="lz4").getvalue())
            self._spilled.append(_Piece(piece["ts"][0], slice(start, self._file.tell())))
        self._file.flush()
        self._held = []

    def __iter__(self) -> Iterator[pl.DataFrame]:
        pieces = self._spilled + [_Piece(rows["ts"][0], rows) for rows in self._held_pieces()]
        pieces.sort(key=lambda piece: piece.first)
        step, waiting = self._chunk // self._piece, list[pl.DataFrame]()
        for start in range(0, len(pieces), step):
            loaded = map(self._load, pieces[start : start + step])
            rows = pl.concat([*waiting, *loaded], rechunk=True).sort("ts", maintain_order=True)
            ready = len(rows)
            if start + step < len(pieces):  # No later piece holds a row before its own first.
                ready = rows["ts"].search_sorted(pieces[start + step].first, "right")
            waiting = [rows[ready:]]
            if ready:
                yield rows[:ready]

    def _held_pieces(self) -> Iterator[pl.DataFrame]:
        if self._held:
            self._held = [pl.concat(self._held, rechunk=True).sort("ts", maintain_order=True)]
            yield from self._held[0].iter_slices(self._piece)

    def _load(self, piece: _Piece) -> pl.DataFrame:
        if isinstance(piece.rows, pl.DataFrame):
            return piece.rows
        assert self._file
        stored = os.pread(self._file.fileno(), piece.rows.stop - piece.rows.start, piece.rows.start)
        return pl.read_ipc_stream(io.BytesIO(stored))
