"""Read parts of the history as one sequence of visits."""

import functools
import io
import uuid
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Counted, Period
from willbuy.engine.sessions.duplicates import duplicates
from willbuy.engine.sessions.events import NO_EVENTS, Events, Rows
from willbuy.engine.sessions.visits import LONGEST, MAX_DELAY, NO_VISITS, Visits
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME
from willbuy.storage import home

NEVER_COUNTED = MAX_TIME
"""The `known` of a loose buy that only labels its visit."""

_SOUND: set[tuple[Path, int]] = set()


class Chunk(msgspec.Struct, frozen=True):
    """A Parquet file of visits in end order, whose `known` runs from `since` to `until`."""

    file: str
    since: int
    until: int  # exclusive
    visits: int
    repeats: int = 0  # more visits, which count only where no earlier part holds them


class Part(msgspec.Struct, frozen=True):
    """What one retrain or one archiving added to the history. It never changes."""

    id: str
    source: str
    added: int
    chunks: tuple[Chunk, ...]
    loose_buys: str  # a Parquet file
    stream: str = ""  # the id of the stream that it was archived from,
    turn: int = 0  # and which of that stream's archivings it was

    @property
    def visits(self) -> int:
        return sum(chunk.visits for chunk in self.chunks)

    @property
    def files(self) -> list[str]:
        return [self.loose_buys, *(chunk.file for chunk in self.chunks)]


def folder_of(settings: Settings) -> Path:
    return settings.home_path / "history"


class Past:
    """The visits of some parts, by when their last click became known. `until` is exclusive.

    The visits in `holes` are read like any others, but never counted. `stream` names the stream
    whose visits will be compared with these.
    """

    def __init__(
        self,
        settings: Settings,
        parts: Iterable[Part],
        holes: Iterable[Period] = (),
        stream: str = "",
    ) -> None:
        self.parts, self.holes = tuple(parts), tuple(holes)
        self.timeout, self._settings, self._stream = settings.timeout_ms, settings, stream
        self._stream_of = {file: part.stream for part in self.parts for file in part.files}
        self._folder = folder_of(settings)
        self._chunks = [chunk for part in self.parts for chunk in part.chunks]
        self._stored = functools.lru_cache(8)(self._read_visits)
        self._load = functools.lru_cache(8)(self._counted)
        self.since = min((chunk.since for chunk in self._chunks), default=MAX_TIME)
        self.until = max((chunk.until for chunk in self._chunks), default=MIN_TIME)

    def __len__(self) -> int:
        return sum(part.visits for part in self.parts)

    def visits(self, since: int = MIN_TIME, until: int = MAX_TIME) -> Iterator[Visits]:
        """Give the visits in end order, some tens of thousands at a time."""
        for window in self.windows(since, until):
            if len(visits := self.between(*window)):
                yield visits

    def without(self, holes: Iterable[Period]) -> "Past":
        """Give the same history, with these periods left out of the counts."""
        return Past(self._settings, self.parts, holes, self._stream)

    def counted(
        self, since: int = MIN_TIME, until: int = MAX_TIME
    ) -> Iterator[tuple[int, Counted]]:
        """Give what a period adds to the counts, window by window, each with the window's end."""
        for start, stop in self.windows(since, until):
            buys = self.late_buys(start + self.timeout, stop + self.timeout)
            visits = self.between(start, stop)
            yield stop, Counted.at_ends(visits, self.timeout, buys).without(self.holes)

    def windows(self, since: int, until: int) -> list[Period]:
        """Split a period so that each window's visits fit in memory."""
        cuts = {chunk.until for chunk in self._chunks if since < chunk.until < until}
        return list(pairwise([since, *sorted(cuts), until]))

    def between(self, since: int, until: int) -> Visits:
        pieces = list(self.pieces(since, until))
        if len(pieces) > 1:
            return Visits.concat(pieces).in_end_order()
        return pieces[0] if pieces else NO_VISITS

    def pieces(self, since: int, until: int) -> Iterator[Visits]:
        """Give a period's visits as they lie in the files."""
        for chunk in self._chunks:
            if chunk.since < until and since < chunk.until:
                visits = self._load(chunk)
                yield visits[slice(*np.searchsorted(visits.spans["known"], [since, until]))]

    def loose_buys(self) -> Events:
        """Give the buys that came after their visit's end, or have no visit."""
        frames = (self._read(part.loose_buys) for part in self.parts)
        return Events.concat([NO_EVENTS, *map(Events.from_frame, frames)])

    def late_buys(self, since: int, until: int) -> Rows:
        """Give those of the loose buys that enter the counts in a period."""
        buys, known = self._buys_by_known
        return buys[slice(*np.searchsorted(known, [since, min(until, NEVER_COUNTED)]))]

    @functools.cached_property
    def _buys_by_known(self) -> tuple[Rows, Array]:
        rows = self.loose_buys().rows
        order = np.argsort(rows["known"])
        return rows.take(order), rows["known"][order]

    def recounted(self) -> list[Part]:
        """Give the parts with true numbers of visits: a repeat counts once its copy is gone."""

        def counted(chunk: Chunk) -> Chunk:
            return replace(chunk, visits=len(self._load(chunk))) if chunk.repeats else chunk

        return [replace(part, chunks=tuple(map(counted, part.chunks))) for part in self.parts]

    def _counted(self, chunk: Chunk) -> Visits:
        """Give a chunk's visits but those that an earlier part holds."""
        visits = self._stored(chunk.file)
        if not chunk.repeats:
            return visits
        is_held, reach = np.zeros(len(visits), bool), 2 * LONGEST + MAX_DELAY
        stream = self._stream_of[chunk.file]
        earlier = takewhile(lambda part: chunk not in part.chunks, self.parts)
        for other in (other for part in earlier for other in part.chunks):
            is_near = other.since < chunk.until + reach and chunk.since < other.until + reach
            if is_near and not (stream and stream == self._stream_of[other.file]):
                held = self._stored(other.file).spans.copy()
                held["is_ours"] = False  # That is true only for the stream's own visits.
                is_held[duplicates(visits.spans, held, self.timeout)[0]] = True
        return visits[~is_held]

    def _read_visits(self, file: str) -> Visits:
        frame = self._read(file)
        starts = np.flatnonzero(np.diff(frame["visit"].to_numpy(), prepend=-1))
        visits = Visits.starting_at(starts, Events.from_frame(frame))
        visits.spans["is_ours"] = bool(self._stream) and self._stream_of[file] == self._stream
        return visits

    def _read(self, file: str) -> pl.DataFrame:
        return pl.read_parquet(self._checked(file))

    def _checked(self, file: str) -> bytes:
        path = self._folder / file
        data = path.read_bytes() if path.exists() else b""
        if not file.endswith(_ending(data)):
            part = next(part for part in self.parts if file in part.files)
            raise WillbuyError(
                f"The history's file {path} is missing or damaged. Restore it from a backup, or "
                f"run `willbuy history drop {part.id}` and retrain."
            )
        return data

    def check(self) -> None:
        """Raise unless every file is sound. One that has not changed since is not read again."""
        for file in (file for part in self.parts for file in part.files):
            path = self._folder / file
            if (stamp := (path, path.exists() and path.stat().st_ctime_ns)) not in _SOUND:
                self._checked(file)
                _SOUND.add(stamp)


def write_visits(folder: Path, visits: Visits) -> str:
    numbers = pl.Series("visit", np.repeat(np.arange(len(visits), dtype=np.int32), visits.sizes))
    frame = visits.own_events().to_frame(with_arrival=True)
    return write_frame(folder, frame.with_columns(numbers))


def write_frame(folder: Path, frame: pl.DataFrame) -> str:
    """Write a new file and give its name, which ends in its checksum."""
    frame.write_parquet(buffer := io.BytesIO(), compression_level=1, statistics=False)
    file = uuid.uuid4().hex + _ending(data := buffer.getvalue())
    home.write_bytes(folder / file, [data])
    return file


def _ending(data: bytes) -> str:
    return f"-{zlib.crc32(data):08x}.parquet"
