"""Read parts of the history as one sequence of visits."""

import functools
import io
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from willbuy.engine.events import NO_EVENTS, Events
from willbuy.engine.known import held_by
from willbuy.engine.visits import NO_VISITS, Visits
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAWN, FOREVER
from willbuy.storage import home


class Chunk(msgspec.Struct, frozen=True):
    """A Parquet file of visits in end order, whose last clicks run from `since` to `until`."""

    file: str
    since: int
    until: int  # exclusive
    visits: int
    repeats: int = 0  # more visits, which count only where no earlier part holds them


class Part(msgspec.Struct, frozen=True):
    """What one retrain added to the history. It never changes."""

    id: str
    source: str
    added: int
    chunks: tuple[Chunk, ...]
    loose_buys: str  # a Parquet file
    stream: str = ""  # the id of the stream that it was archived from,
    offset: int = 0  # and how far the stream's session log had been read

    @property
    def visits(self) -> int:
        return sum(chunk.visits for chunk in self.chunks)

    @property
    def files(self) -> list[str]:
        return [self.loose_buys, *(chunk.file for chunk in self.chunks)]


def folder_of(settings: Settings) -> Path:
    return settings.home_path / "history"


class Past:
    """The visits of some parts. All times here are those of last clicks; `until` is exclusive."""

    def __init__(self, settings: Settings, parts: Iterable[Part]) -> None:
        self.parts = tuple(parts)
        self.timeout = settings.timeout_ms
        self._folder = folder_of(settings)
        self._chunks = [chunk for part in self.parts for chunk in part.chunks]
        self._load = functools.lru_cache(8)(self._read_chunk)
        self._settings = settings
        self.since = min((chunk.since for chunk in self._chunks), default=FOREVER)
        self.until = max((chunk.until for chunk in self._chunks), default=DAWN)

    def __len__(self) -> int:
        return sum(part.visits for part in self.parts)

    def visits(self, since: int = DAWN, until: int = FOREVER) -> Iterator[Visits]:
        """Give the visits in end order, some tens of thousands at a time."""
        for window in self.windows(since, until):
            if len(visits := self.between(*window)):
                yield visits

    def windows(self, since: int, until: int) -> list[tuple[int, int]]:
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
                yield visits[slice(*np.searchsorted(visits.spans["last"], [since, until]))]

    def loose_buys(self) -> Events:
        """Give the buys that came after their visit's end, or have no visit."""
        frames = (_read(self._folder / part.loose_buys) for part in self.parts)
        return Events.concat([NO_EVENTS, *map(Events.from_frame, frames)])

    def _read_chunk(self, chunk: Chunk) -> Visits:
        visits = _read_visits(self._folder / chunk.file)
        if not chunk.repeats:
            return visits
        earlier = takewhile(lambda part: chunk not in part.chunks, self.parts)
        return visits[~held_by(Past(self._settings, earlier), visits)]


def write_visits(path: Path, visits: Visits) -> None:
    sizes = visits.spans["stop"] - visits.spans["start"]
    numbers = pl.Series("visit", np.repeat(np.arange(len(visits), dtype=np.int32), sizes))
    write_frame(path, visits.own_events().to_frame().with_columns(numbers))


def write_frame(path: Path, frame: pl.DataFrame) -> None:
    frame.write_parquet(data := io.BytesIO(), compression_level=1, statistics=False)
    home.write_bytes(path, [data.getvalue()])


def _read_visits(path: Path) -> Visits:
    frame = _read(path)
    starts = np.flatnonzero(np.diff(frame["visit"].to_numpy(), prepend=-1))
    return Visits.starting_at(starts, Events.from_frame(frame))


def _read(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path.read_bytes())
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise WillbuyError(
            f"The history's file {path} cannot be read ({error}). Restore it from a backup, or "
            "take its part out with `willbuy history drop` and retrain."
        ) from None
