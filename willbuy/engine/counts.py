"""What every visit so far clicked and bought: by item, category, pair of items, and in all."""

from collections.abc import Iterable, Iterator

import numpy as np

from willbuy.engine.interests import INTEREST, MOST_ITEMS, OUTLINE, Interests, interests
from willbuy.engine.journal import Change, pack, unpack
from willbuy.engine.kernel import Array
from willbuy.engine.keys import put
from willbuy.engine.tallies import PAIR, TALLY, Known, Tables, read_and_count
from willbuy.engine.visits import Visits
from willbuy.schemas.errors import WillbuyError

FORMAT = 1
MOST_TALLIES = 3_000_000
MOST_PAIRS = 24_000_000
"""Counts are exact until a table holds this many rows; it then forgets a quarter of them."""

_ROWS = (TALLY, PAIR)
_VISIT_ADDS = (2 * MOST_ITEMS + 1, MOST_ITEMS**2 // 2)  # the most rows that one visit can add
_ENTRY_BYTES = 2**20
_NO_TURNS = np.empty(0, np.int64)
_NOTHING = Interests(np.empty(0, OUTLINE), np.empty(0, INTEREST))


class Counts:
    """Two hash tables, which depend on nothing but the sequence of visits counted.

    Their journal is a copy of the tables followed by the visits counted since: a visit is
    smaller than the rows that it changes.
    """

    def __init__(self, most_tallies: int = MOST_TALLIES, most_pairs: int = MOST_PAIRS) -> None:
        self._caps = (most_tallies, most_pairs)
        self._sizes = np.zeros(2, np.int64)
        self._tables = [self._empty_table(which) for which in range(2)]
        self._unsaved: list[Interests] | None = None  # None to start the journal afresh
        self._journal_bytes = 0

    @property
    def sizes(self) -> tuple[int, int]:
        """Give how many tallies and pairs are held."""
        return int(self._sizes[0]), int(self._sizes[1])

    def add(self, visits: Visits) -> None:
        """Count visits in the given order."""
        self.read(_NOTHING, _NO_TURNS, interests(visits, with_buys=True))

    def read(self, asked: Interests, turns: Array, counted: Interests) -> Known:
        """Count visits, and look each asked one up when `turns` of them are in."""
        self._note(counted)
        known, done = Known.blank(asked), np.zeros(2, np.int64)
        while True:
            limits = np.array([self._limit(which) for which in range(2)])
            tables = Tables(self._tables[0], self._tables[1], self._sizes, limits)
            if read_and_count(tables, asked, known, counted, turns, done):
                return known
            for which in np.flatnonzero(self._sizes >= limits).tolist():
                self._make_room(which)

    def changes(self, *, whole: bool = False) -> Change:
        """Give what was counted since the last call."""
        unsaved, self._unsaved = self._unsaved, []
        if whole or unsaved is None:
            self._journal_bytes = 0
            return Change(True, (pack(**arrays) for arrays in list(self._copy())))
        return Change(False, _visit_entries(unsaved))

    def restore(self, entries: Iterable[bytes]) -> None:
        """Load a journal into empty counts."""
        for entry in map(unpack, entries):
            if "format" in entry:
                if np.frombuffer(entry["format"], np.int64)[0] != FORMAT:
                    raise WillbuyError("The counts were saved by another release of willbuy.")
                self._sizes = np.frombuffer(entry["sizes"], np.int64).copy()
                self._tables = [self._empty_table(which) for which in range(2)]
            elif "table" in entry:
                which = entry["table"][0]
                put(self._tables[which], np.frombuffer(entry["rows"], _ROWS[which]))
            else:
                visits = np.frombuffer(entry["visits"], OUTLINE)
                items = np.frombuffer(entry["items"], INTEREST)
                self.read(_NOTHING, _NO_TURNS, Interests(visits, items))

    def _note(self, counted: Interests) -> None:
        if self._unsaved is None or not len(counted.visits):
            return
        self._unsaved.append(counted)
        self._journal_bytes += counted.visits.nbytes + counted.items.nbytes
        held = sum(size * row.itemsize for size, row in zip(self.sizes, _ROWS, strict=True))
        if self._journal_bytes > max(held, _ENTRY_BYTES):
            self._unsaved = None

    def _copy(self) -> Iterator[dict[str, Array]]:
        yield {"format": np.array([FORMAT], np.int64), "sizes": self._sizes.copy()}
        for which, table in enumerate(self._tables):
            step = _ENTRY_BYTES // table.itemsize
            for start in range(0, len(table), step):
                yield {"table": np.array([which], np.uint8), "rows": _used(table[start:][:step])}

    def _empty_table(self, which: int) -> Array:
        rows = (int(self._sizes[which]) + _VISIT_ADDS[which] + 1) * 4 // 3 + 1
        return np.zeros(1 << rows.bit_length(), _ROWS[which])

    def _limit(self, which: int) -> int:
        return min(len(self._tables[which]) * 3 // 4 - _VISIT_ADDS[which], self._caps[which])

    def _make_room(self, which: int) -> None:
        rows = self._tables[which]
        if self._sizes[which] >= self._caps[which]:
            rows = self._tables[which] = _used(rows)  # This frees the table.
            worth = rows["clicked"] + rows["bought"] if rows.dtype == PAIR else rows["seen"]
            rows = rows.compress(_best(worth, rows["key"], self._caps[which] * 3 // 4))
            self._sizes[which], self._unsaved = len(rows), None
        self._tables[which] = self._empty_table(which)
        put(self._tables[which], rows)


def _used(table: Array) -> Array:
    return table.compress(table["key"] != 0)


def _best(worth: Array, keys: Array, count: int) -> Array:
    """Mark the rows of most worth. Keys break ties, so that the table's layout plays no part."""
    least = np.partition(worth, -count)[-count]
    best, tied = worth > least, worth == least
    places = count - np.count_nonzero(best)
    marks: Array = best | tied & (keys >= np.partition(keys[tied], -places)[-places])
    return marks


def _visit_entries(batches: list[Interests]) -> Iterator[bytes]:
    if not batches:
        return
    visits = np.concatenate([each.visits for each in batches], dtype=OUTLINE)
    items = np.concatenate([each.items for each in batches], dtype=INTEREST)
    sizes = visits["stop"] - visits["start"]
    stops = np.cumsum(sizes)
    full = (stops * INTEREST.itemsize + np.arange(len(visits)) * OUTLINE.itemsize) // _ENTRY_BYTES
    for part in np.split(np.arange(len(visits)), np.flatnonzero(np.diff(full)) + 1):
        outlines, start = visits.take(part), stops[part[0]] - sizes[part[0]]
        outlines["stop"] = stops[part] - start
        outlines["start"] = outlines["stop"] - sizes[part]
        yield pack(visits=outlines, items=items[start : stops[part[-1]]])
