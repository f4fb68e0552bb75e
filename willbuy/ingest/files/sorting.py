"""A sort by time for more events than fit in memory. Polars' own sort holds them all."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import cramjam
import msgspec
import numpy as np

from willbuy.engine.sessions.events import Events


@dataclass(frozen=True, slots=True)
class _Piece:
    first: int
    events: Events | slice  # in memory, or bytes of the spill file


class TimeSort:
    """Sorts runs of events as they come and spills them in pieces, to merge those on reading."""

    def __init__(self, run: int = 1_000_000, piece: int = 10_000, chunk: int = 250_000) -> None:
        self._run, self._piece, self._chunk = run, piece, chunk
        self._held: list[Events] = []
        self._is_sorted = True
        self._spilled: list[_Piece] = []
        self._file: IO[bytes] | None = None

    def add(self, events: Events) -> None:
        self._held.append(events)
        self._is_sorted = False
        if sum(map(len, self._held)) < self._run:
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="willbuy-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for piece in self._held_pieces():
            start, columns = self._file.tell(), piece.to_columns()
            packed = msgspec.msgpack.encode(
                {name: each.tobytes() for name, each in columns.items()}
            )
            self._file.write(bytes(cramjam.lz4.compress_block(packed)))
            self._spilled.append(_Piece(piece.rows["ts"][0], slice(start, self._file.tell())))
        self._file.flush()
        self._held = []

    def __iter__(self) -> Iterator[Events]:
        pieces = self._spilled + [_Piece(each.rows["ts"][0], each) for each in self._held_pieces()]
        pieces.sort(key=lambda piece: piece.first)
        step, waiting = self._chunk // self._piece, list[Events]()
        for start in range(0, len(pieces), step):
            events = _in_order([*waiting, *map(self._load, pieces[start : start + step])])
            ready = len(events)
            if start + step < len(pieces):  # No later piece holds an event before its own first.
                ready = int(events.rows["ts"].searchsorted(pieces[start + step].first, "right"))
            waiting = [events[ready:]]
            if ready:
                yield events[:ready]

    def _held_pieces(self) -> Iterator[Events]:
        if not self._is_sorted:
            self._held, self._is_sorted = [_in_order(self._held)], True
        for events in self._held:
            yield from (events[at : at + self._piece] for at in range(0, len(events), self._piece))

    def _load(self, piece: _Piece) -> Events:
        if isinstance(piece.events, Events):
            return piece.events
        assert self._file
        start, stop = piece.events.start, piece.events.stop
        packed = cramjam.lz4.decompress_block(os.pread(self._file.fileno(), stop - start, start))
        return Events.from_columns(msgspec.msgpack.decode(bytes(packed), type=dict[str, bytearray]))


def _in_order(batches: list[Events]) -> Events:
    events = Events.concat(batches)
    times = events.rows["ts"].copy()
    return events if (times[:-1] <= times[1:]).all() else events[np.argsort(times, kind="stable")]
