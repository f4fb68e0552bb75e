"""Recognise an event that comes a second time, even after its visit has ended."""

from collections.abc import Iterable, Iterator

import numpy as np

from willbuy.engine.journal import Change, pack, unpack
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix, put, slot_of
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import MAX_DELAY, Spans
from willbuy.schemas.times import MINUTE

_SEEN = np.dtype([("key", "<i8"), ("minute", "<i4")])
_ENTRY_ROWS = 2**16


class RecentEvents:
    """A digest of each event of the last MAX_DELAY, and of each start of a visit that has ended.

    Nothing older is needed: an event from further back is a backfill.
    """

    def __init__(self) -> None:
        self._table, self._size = np.zeros(1024, _SEEN), 0
        self._unsaved: list[Array] = []
        self._journal_is_stale = True

    def add(self, rows: Rows, watermark: int) -> Array:
        """Remember events, and mark those that were not seen before."""
        return self._add(_entries(event_digests(rows), rows["ts"]), watermark)

    def add_starts(self, spans: Spans, watermark: int) -> None:
        """Remember the ids of visits that have ended."""
        self._add(_entries(_start_digests(spans), spans["first"]), watermark)

    def avoid_starts(self, rows: Rows, places: Array, watermark: int) -> None:
        """Move each of these clicks on by a millisecond if an ended visit began at its instant.

        A visit's id is its session and its first click's time, and must be its own.
        """
        _avoid_starts(self._table, rows, places, _oldest_minute(watermark))

    def changes(self, *, whole: bool = False) -> Change:
        """Give what was added since the last call."""
        if whole and not self._journal_is_stale:
            self._unsaved = [self._table.compress(self._table["key"] != 0)]
        change = Change(whole or self._journal_is_stale, _journal_entries(self._unsaved))
        self._unsaved, self._journal_is_stale = [], False
        return change

    def restore(self, entries: Iterable[bytes]) -> None:
        """Load a journal into an empty table."""
        stored = (np.frombuffer(unpack(entry)["seen"], _SEEN) for entry in entries)
        self._rebuild(np.concatenate([np.empty(0, _SEEN), *stored], dtype=_SEEN), 0)

    def _add(self, entries: Array, watermark: int) -> Array:
        oldest = _oldest_minute(watermark)
        if (self._size + len(entries)) * 4 > len(self._table) * 3:
            is_needed = (self._table["key"] != 0) & (self._table["minute"] >= oldest)
            self._rebuild(self._table.compress(is_needed), len(entries))
        is_new = _insert(self._table, entries, oldest)
        self._unsaved.append(entries.compress(is_new))
        self._size += len(self._unsaved[-1])
        return is_new

    def _rebuild(self, entries: Array, more: int) -> None:
        self._table = np.zeros(1 << (2 * (len(entries) + more) + 512).bit_length(), _SEEN)
        put(self._table, entries)
        self._size, self._unsaved, self._journal_is_stale = len(entries), [entries], True


def _oldest_minute(watermark: int) -> int:
    return max(watermark - MAX_DELAY, 0) // MINUTE


def _entries(digests: Array, times: Array) -> Array:
    entries = np.empty(len(digests), _SEEN)
    entries["key"], entries["minute"] = digests, times // MINUTE
    return entries


def _journal_entries(batches: list[Array]) -> Iterator[bytes]:
    seen = np.concatenate([np.empty(0, _SEEN), *batches], dtype=_SEEN)
    for start in range(0, len(seen), _ENTRY_ROWS):
        yield pack(seen=seen[start : start + _ENTRY_ROWS])


@kernel
def event_digests(rows: Rows) -> Array:
    """Give a key that two events share only if one repeats the other. Stored: never change it."""
    digests = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        row = rows[at]
        own_time = row.misdated if row.misdated else row.ts
        digest = mix(mix(row.session + own_time * 64 + row.kind) + row.item)
        digests[at] = mix(digest + row.category * 3 + row.user * 5 + row.page * 7)
    return digests


@kernel
def _start_digests(spans: Spans) -> Array:
    digests = np.empty(len(spans), np.int64)
    for at in range(len(spans)):
        digests[at] = mix(spans[at].session - spans[at].first)
    return digests


@kernel
def _avoid_starts(table: Array, rows: Rows, places: Array, oldest: int) -> None:
    for at in places:
        while True:
            seen = table[slot_of(table, mix(rows[at].session - rows[at].ts))]
            if seen.key == 0 or seen.minute < oldest:
                break
            rows[at].ts += 1


@kernel
def _insert(table: Array, entries: Array, oldest: int) -> Array:
    is_new = np.empty(len(entries), np.bool_)
    for at in range(len(entries)):
        slot = slot_of(table, entries[at].key)
        is_new[at] = table[slot].key == 0 or table[slot].minute < oldest
        if is_new[at]:
            table[slot] = entries[at]
    return is_new
