"""The visits that models are trained on: immutable parts, and an index that names them."""

import logging
import re
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.duplicates import duplicates_in, held_by
from willbuy.engine.sessions.events import NO_EVENTS, Events, Rows
from willbuy.engine.sessions.labels import LATEST_BUY, owners
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.engine.sessions.repeats import event_digests
from willbuy.engine.sessions.visits import NO_VISITS, SPAN, Visits, cut
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, MAX_TIME, MIN_TIME, wall_clock
from willbuy.storage import home
from willbuy.storage.history_reader import (
    NEVER_COUNTED,
    Chunk,
    Part,
    Past,
    folder_of,
    write_frame,
    write_visits,
)
from willbuy.storage.registry import Registry
from willbuy.storage.version import Version

logger = logging.getLogger(__name__)

CHUNK_EVENTS = 250_000

# With their drafts. The folder may hold a user's files too, as when the home is a project's folder.
_OWN_FILE = re.compile(r"\.?[0-9a-f]{32}(-[0-9a-f]{8}\.parquet|\.cursor)(\.[0-9a-f]{32})?")


class Cursor(msgspec.Struct, frozen=True):
    """How often a stream was archived, and a file with its state where the archive ends."""

    turns: int
    file: str


class Index(home.Document):
    rules: home.Rules
    parts: list[Part] = msgspec.field(default_factory=list)
    cursors: dict[str, Cursor] = msgspec.field(default_factory=dict)
    drops: int = 0
    dropped: tuple[Part, ...] = ()  # of streams: a worker with an older version may read them


class HistoryBusy(WillbuyError):
    pass


class History:
    """Read freely. To change it, enter it (one process at a time), add or drop, and `commit`.

    with History(settings) as history:
        history.add(finished, "clicks.dat")
        train(history.past())  # If this fails, the history stays as it was.
        history.commit()
    """

    def __init__(self, settings: Settings, *, waits: bool = True) -> None:
        self.settings, self._waits = settings, waits
        self.folder = folder_of(settings)
        self._lock = FileLock(settings.home_path / "history.lock", thread_local=False)
        self.index = self._stored()

    def __enter__(self) -> Self:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            if not self._waits:
                raise HistoryBusy(
                    "Another command, such as a retrain, holds the history."
                ) from None
            logger.warning(
                "Waiting for another command, such as a retrain, to let go of the history."
            )
            self._lock.acquire()
        self.index = self._stored()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.index = self._stored()
            self._sweep()
        finally:
            self._lock.release()

    def past(self, stream: str = "") -> Past:
        self.index.rules.check(self.settings, "The history")
        return Past(self.settings, self.index.parts, stream=stream)

    def add(self, finished: Iterable[Finished], source: str, until: int = MAX_TIME) -> Part | None:
        """Add the new labelled visits with a last click before `until`, and the loose buys.

        Give the new part, or None if the history holds all of it already.
        """
        return self._add(finished, source, until, "", 0)

    def backfill(self, events: Events, source: str) -> Part | None:
        """Add the events that the history lacks, as visits of their own, each known at its time."""
        past, rows = self.past(), events.rows
        if not len(rows):
            return None
        rows["known"], digests = rows["ts"], event_digests(rows)
        is_held = np.isin(digests, event_digests(past.loose_buys().rows))
        spans = [NO_VISITS.spans]
        for held in past.pieces(rows["ts"].min() - LATEST_BUY, rows["ts"].max() + 2 * DAY):
            is_held |= np.isin(digests, event_digests(held.own_events().rows))
            spans.append(held.spans)
        new = cut(events[~is_held], past.timeout)
        visits = new.visits[new.visits.spans["labelled"]].in_end_order()
        if not len(visits) and not len(new.loose_buys):
            return None
        # Of a visit that the history has, its own copy counts, and gets these buys as late ones.
        overlaps, nearby = held_by(past, visits), np.concatenate(spans, dtype=SPAN)
        buys = Events.concat([new.loose_buys, visits[overlaps].buys()])
        owner = owners(nearby, buys.rows)
        known, ends = buys.rows["known"], nearby["known"][owner[owner >= 0]] + past.timeout
        known[owner >= 0] = np.maximum(known[owner >= 0], ends)
        step = CHUNK_EVENTS // 4
        chunks = [
            self._write_chunk(visits[at : at + step], int(overlaps[at : at + step].sum()))
            for at in range(0, len(visits), step)
        ]
        self.index.parts.append(self._part(source, chunks, buys, "", 0))
        return self.index.parts[-1]

    def archive(
        self, finished: Iterable[Finished], stream: str, source: str, cursor: Iterable[bytes]
    ) -> Part | None:
        """Add a stream's visits, and then store the cursor from which the next archiving goes on.

        Those that the history holds already are kept too: the session log is about to forget
        them, and a worker needs them if it serves a version from before the history had them.
        """
        turn = self.index.cursors.get(stream, Cursor(0, "")).turns + 1
        part = self._add(finished, source, MAX_TIME, stream, turn)
        self.index.cursors[stream] = Cursor(turn, file := f"{uuid.uuid4().hex}.cursor")
        home.write_bytes(self.folder / file, home.framed(cursor))
        return part

    def _add(
        self, steps: Iterable[Finished], source: str, until: int, stream: str, turn: int
    ) -> Part | None:
        past, buys, labels = self.past(stream), [NO_EVENTS], [NO_EVENTS]

        def labelled() -> Iterator[Visits]:
            for step in steps:
                buys.append(step.loose_buys)
                spans = step.visits.spans
                yield step.visits[spans["labelled"] & (spans["known"] < until)]

        chunks = []
        for visits in _regrouped(labelled()):
            is_held = np.zeros(len(visits), bool)
            for held, ours, theirs in duplicates_in(past, visits):
                is_held[ours] = True
                labels.append(_buys_not_in(visits[ours].buys(), held[theirs].buys()))
            if stream:
                chunks.append(self._write_chunk(visits, repeats=int(is_held.sum())))
            elif not is_held.all():
                chunks.append(self._write_chunk(visits[~is_held]))
        # The history's copy of a visit is the one counted, so ours only adds labels.
        for each in labels:
            each.rows["known"] = NEVER_COUNTED
        if stream:  # Its workers have counted all of its loose buys.
            loose_buys = Events.concat([*buys, *labels])
        else:
            loose_buys = _buys_not_in(Events.concat([*buys, *labels]), past.loose_buys())
        if not chunks and not len(loose_buys):
            return None
        self.index.parts.append(self._part(source, chunks, loose_buys, stream, turn))
        return self.index.parts[-1]

    def cursor(self, stream: str) -> Iterator[bytes] | None:
        cursor = self.index.cursors.get(stream)
        return home.read_framed(self.folder / cursor.file) if cursor else None

    def drop(self, names: list[str], since: int = MIN_TIME, until: int = MAX_TIME) -> int:
        """Take a period out of the parts with these ids or sources, or of all. Count its visits."""
        names = [str(Path(name)) for name in names]  # as sources are spelled: shop/ is shop
        known = {name for part in self.index.parts for name in (part.id, part.source)}
        if unknown := set(names) - known:
            raise WillbuyError(f"No part is named {min(unknown)}. See `willbuy history list`.")
        before, parts = len(self.past()), []
        for part in self.index.parts:
            if names and {part.id, part.source}.isdisjoint(names):
                parts.append(part)
            elif (since, until) != (MIN_TIME, MAX_TIME) and (
                rest := self._without(part, since, until)
            ):
                parts.append(rest)
        if parts != self.index.parts:
            self.index.drops += 1
            self.index.dropped += tuple(p for p in self.index.parts if p.stream and p not in parts)
            self.index.parts = Past(self.settings, parts).recounted()
        return before - len(self.past())

    def commit(self) -> None:
        assert self._lock.is_locked
        home.write(self.folder / "index.json", self.index)

    def _stored(self) -> Index:
        index = home.read(self.folder / "index.json", Index)
        if index and (index.parts or index.cursors):
            return index
        return Index(rules=home.Rules.of(self.settings), drops=index.drops if index else 0)

    def _without(self, part: Part, since: int, until: int) -> Part | None:
        past = Past(self.settings, [part])
        buys = past.loose_buys()
        kept = buys[(buys.rows["ts"] < since) | (buys.rows["ts"] >= until)]
        if len(kept) == len(buys) and next(past.visits(since, until), None) is None:
            return part
        visits = (
            each for span in ((MIN_TIME, since), (until, MAX_TIME)) for each in past.visits(*span)
        )
        earlier = Past(self.settings, self.index.parts[: self.index.parts.index(part)])
        chunks = [
            self._write_chunk(each, int(held_by(earlier, each).sum()))
            for each in _regrouped(visits)
        ]
        if not chunks and not len(kept):
            return None
        return self._part(part.source, chunks, kept, part.stream, part.turn)

    def _write_chunk(self, visits: Visits, repeats: int = 0) -> Chunk:
        file, lasts = write_visits(self.folder, visits), visits.spans["known"]
        return Chunk(file, int(lasts[0]), int(lasts[-1]) + 1, len(visits) - repeats, repeats)

    def _part(
        self, source: str, chunks: list[Chunk], loose_buys: Events, stream: str, turn: int
    ) -> Part:
        file = write_frame(self.folder, loose_buys.to_frame(with_arrival=True))
        return Part(file[:8], source, wall_clock(), tuple(chunks), file, stream, turn)

    def _sweep(self) -> None:
        """Delete our files that neither the index nor a model version needs."""
        registry = Registry(self.settings)
        try:
            versions = list(map(registry.manifest, registry.names()))
        except WillbuyError:  # What a damaged version needs is unknown.
            return
        parts = [*self.index.parts, *(part for version in versions for part in version.parts)]
        if min((version.drops for version in versions), default=0) < self.index.drops:
            parts += self.index.dropped
        used = {cursor.file for cursor in self.index.cursors.values()}
        used.update(file for part in parts for file in part.files)
        for path in self.folder.glob("*"):
            if path.name not in used and _OWN_FILE.fullmatch(path.name):
                path.unlink()


def with_archived(
    settings: Settings, version: Version | None, history: History, stream: str
) -> Past:
    """Give what a stream's workers count: the version's history, and what they archived since."""
    parts, holes = (version.manifest.parts, version.manifest.holes) if version else ((), ())
    last = max((part.turn for part in parts if part.stream == stream), default=0)
    newer = [part for part in history.index.parts if part.stream == stream and part.turn > last]
    return Past(settings, [*parts, *newer], holes, stream)


def _regrouped(batches: Iterable[Visits]) -> Iterator[Visits]:
    """Join batches until each has about CHUNK_EVENTS events."""
    held, size = [], 0
    for visits in batches:
        held.append(visits)
        size += int(visits.sizes.sum())
        if size >= CHUNK_EVENTS * 0.8:
            yield Visits.concat(held)
            held, size = [], 0
    if size:
        yield Visits.concat(held)


def _buys_not_in(buys: Events, known: Events) -> Events:
    def keys(rows: Rows) -> Array:
        buyers = np.where(rows["session"], rows["session"], rows["user"])
        digests: Array = buyers * 31 + rows["item"] + rows["ts"]
        return digests

    return buys[~np.isin(keys(buys.rows), keys(known.rows))].pack()
