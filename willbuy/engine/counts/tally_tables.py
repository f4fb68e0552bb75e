"""Tallies by item, category, pair of items and in all, with their caps and their journal."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from willbuy.engine.counts.recent_visits import RecentVisits
from willbuy.engine.counts.tallies import PAIR, TALLY, CountsLookup, Tables, read_and_count
from willbuy.engine.counts.visit_items import (
    MAX_ITEMS,
    VISIT_ITEM,
    VISIT_SUMMARY,
    VisitItems,
)
from willbuy.engine.journal import Change, pack, unpack
from willbuy.engine.kernel import Array
from willbuy.engine.keys import put
from willbuy.engine.sessions.visits import ranges
from willbuy.schemas.errors import WillbuyError

FORMAT = 2

_ROWS = (TALLY, PAIR)
_VISIT_ADDS = (2 * MAX_ITEMS + 1, MAX_ITEMS**2 // 2)  # the most rows that one visit can add
_ENTRY_BYTES = 2**20
_NO_TURNS = np.empty(0, np.int64)
NOTHING = VisitItems(np.empty(0, VISIT_SUMMARY), np.empty(0, VISIT_ITEM))


class TallyTables:
    """Two hash tables, which depend on nothing but the sequence of visits and late buys counted.

    Their journal is a copy of the tables followed by the visits counted since: a visit is
    smaller than the rows that it changes. With `most_pairs` 0, no pairs are counted.
    """

    def __init__(self, most_tallies: int, most_pairs: int) -> None:
        self._caps = (most_tallies, most_pairs)
        self._sizes = np.zeros(2, np.int64)
        self._tables = [self._empty_table(which) for which in range(2)]
        self._recent = RecentVisits()
        self._unsaved: list[VisitItems] | None = None  # None to start the journal afresh
        self._journal_bytes = 0

    @property
    def sizes(self) -> tuple[int, int]:
        """Give how many tallies and pairs are held."""
        return int(self._sizes[0]), int(self._sizes[1])

    @property
    def has_journal(self) -> bool:
        """Tell whether the next change can be appended to the last."""
        return self._unsaved is not None

    def rows(self) -> list[Array]:
        return [_used(table) for table in self._tables]

    def read(
        self, to_score: VisitItems, turns: Array, counted: VisitItems = NOTHING
    ) -> CountsLookup:
        """Count visits, and look up each of `to_score` once its number in `turns` are in."""
        if len(counted.visits):
            self._note(counted := self._recent.add(counted))
        found, done = CountsLookup.blank(to_score), np.zeros(2, np.int64)
        while True:
            limits = np.array([self._limit(which) for which in range(2)])
            tables = Tables(self._tables[0], self._tables[1], self._sizes, limits)
            if read_and_count(tables, to_score, found, counted, turns, done):
                return found
            for which in np.flatnonzero(self._sizes >= limits).tolist():
                self._make_room(which)

    def changes(self, *, whole: bool = False) -> Change:
        """Give what was counted since the last call."""
        unsaved, self._unsaved = self._unsaved, []
        if whole or unsaved is None:
            self._journal_bytes = 0
            tables = (pack(**arrays) for arrays in list(self._copy()))
            return Change(True, chain(tables, _visit_entries("recent", [self._recent.held])))
        return Change(False, _visit_entries("visits", unsaved))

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
                items = np.frombuffer(entry["items"], VISIT_ITEM)
                if "recent" in entry:  # The tables hold these already.
                    self._recent.add(
                        VisitItems(np.frombuffer(entry["recent"], VISIT_SUMMARY), items)
                    )
                else:
                    visits = np.frombuffer(entry["visits"], VISIT_SUMMARY)
                    self.read(NOTHING, _NO_TURNS, VisitItems(visits, items))

    def _note(self, counted: VisitItems) -> None:
        if self._unsaved is None:
            return
        self._unsaved.append(counted)
        items = counted.visits["stop"][-1] - counted.visits["start"][0]
        self._journal_bytes += counted.visits.nbytes + int(items) * VISIT_ITEM.itemsize
        held = sum(size * row.itemsize for size, row in zip(self.sizes, _ROWS, strict=True))
        held += sum(array.nbytes for array in self._recent.held)
        if self._journal_bytes > max(held, _ENTRY_BYTES):
            self._unsaved = None

    def _copy(self) -> Iterator[dict[str, Array]]:
        yield {"format": np.array([FORMAT], np.int64), "sizes": self._sizes.copy()}
        for which, table in enumerate(self._tables):
            step = _ENTRY_BYTES // table.itemsize
            for start in range(0, len(table), step):
                yield {"table": np.array([which], np.uint8), "rows": _used(table[start:][:step])}

    def _empty_table(self, which: int) -> Array:
        if not self._caps[which]:
            return np.zeros(0, _ROWS[which])
        rows = (int(self._sizes[which]) + _VISIT_ADDS[which] + 1) * 4 // 3 + 1
        return np.zeros(1 << rows.bit_length(), _ROWS[which])

    def _limit(self, which: int) -> int:
        if not self._caps[which]:
            return 1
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


def _visit_entries(name: str, batches: list[VisitItems]) -> Iterator[bytes]:
    kept = [(each.visits.compress(each.visits["length"] > 0), each.items) for each in batches]
    if not any(len(visits) for visits, _ in kept):
        return
    visits = np.concatenate([visits for visits, _ in kept], dtype=VISIT_SUMMARY)
    pieces = [items.take(ranges(visits["start"], visits["stop"])) for visits, items in kept]
    items, sizes = np.concatenate(pieces, dtype=VISIT_ITEM), visits["stop"] - visits["start"]
    stops = np.cumsum(sizes)
    written = stops * VISIT_ITEM.itemsize + np.arange(len(visits)) * VISIT_SUMMARY.itemsize
    cuts = np.flatnonzero(np.diff(written // _ENTRY_BYTES)) + 1
    for part in np.split(np.arange(len(visits)), cuts):
        summaries, start = visits.take(part), stops[part[0]] - sizes[part[0]]
        summaries["stop"] = stops[part] - start
        summaries["start"] = summaries["stop"] - sizes[part]
        yield pack(**{name: summaries}, items=items[start : stops[part[-1]]])
