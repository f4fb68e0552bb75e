"""What is counted of the visits that have ended: by item, by page and source, and by visitor."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from willbuy.engine.counts.page_items import page_items
from willbuy.engine.counts.tallies import CountsLookup
from willbuy.engine.counts.tally_tables import NOTHING, TallyTables
from willbuy.engine.counts.visit_items import VisitItems, visit_items, with_late_buys
from willbuy.engine.counts.visitor_table import PAST, WHO, VisitorTable, additions, who_of
from willbuy.engine.journal import Change
from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.visits import NO_VISITS, Visits

MAX_TALLIES = 3_000_000
MAX_PAIRS = 24_000_000
MAX_PAGE_TALLIES = 500_000
"""Counts are exact until a table holds this many rows; it then forgets a quarter of them."""


class Lookup(NamedTuple):
    """Visits, with what the counts held at the moment of each. Features are computed from this."""

    visits: Visits
    items: VisitItems
    item_counts: CountsLookup
    pages: VisitItems
    page_counts: CountsLookup | None  # None if none of the visits has a page or a source
    visitors: Array  # a PAST for each visit


class _ToCount(NamedTuple):
    """Visits and late buys in the order in which they are counted, as each table takes them."""

    at: Array
    items: VisitItems
    pages_at: Array
    pages: VisitItems
    who: Array
    added: Array


_NO_TIMES = np.empty(0, np.int64)
_NOTHING_TO_COUNT = _ToCount(
    _NO_TIMES, NOTHING, _NO_TIMES, NOTHING, np.empty(0, WHO), np.empty(0, PAST)
)


class Counts:
    """Tables that depend on nothing but the sequence of visits and late buys counted."""

    def __init__(self, most_tallies: int = MAX_TALLIES, most_pairs: int = MAX_PAIRS) -> None:
        self.items = TallyTables(most_tallies, most_pairs)
        self.pages = TallyTables(MAX_PAGE_TALLIES, most_pairs=0)
        self.visitors = VisitorTable()
        self._parts = self.items, self.pages, self.visitors

    @property
    def sizes(self) -> tuple[int, int]:
        """Give how many tallies of items and categories, and how many pairs, are held."""
        return self.items.sizes

    def add(self, counted: Counted) -> None:
        self.look_up(NO_VISITS, NOTHING, _NO_TIMES, counted)

    def look_up(
        self, visits: Visits, items: VisitItems, asof: Array, counted: Counted | None = None
    ) -> Lookup:
        """Count, and look each visit up when all that is counted before its moment `asof` is in."""
        new = self._in_order(counted) if counted else _NOTHING_TO_COUNT
        turns = np.searchsorted(new.at, asof)
        item_counts = self.items.read(items, turns, new.items)
        visitors = self.visitors.read(who_of(visits), turns, new.who, new.added)
        if pages := page_items(visits, with_buys=False):
            page_counts = self.pages.read(pages, np.searchsorted(new.pages_at, asof), new.pages)
            return Lookup(visits, items, item_counts, pages, page_counts, visitors)
        if len(new.pages_at):
            self.pages.read(NOTHING, _NO_TIMES, new.pages)
        return Lookup(visits, items, item_counts, NOTHING, None, visitors)

    def changes(self, *, whole: bool = False) -> Change:
        """Give what was counted since the last call. Each entry begins with its table's number."""
        whole = whole or not all(part.has_journal for part in self._parts)
        changes = [part.changes(whole=whole) for part in self._parts]

        def entries() -> Iterator[bytes]:
            for number, change in enumerate(changes):
                yield from (bytes([number]) + entry for entry in change.entries)

        return Change(whole, entries())

    def restore(self, entries: Iterable[bytes]) -> None:
        """Load a journal into empty counts."""
        for number, run in groupby(entries, lambda entry: entry[0]):
            self._parts[number].restore(entry[1:] for entry in run)

    def _in_order(self, counted: Counted) -> _ToCount:
        visits, buys = counted.visits, counted.late_buys
        buys = buys.take(np.lexsort((buys["ts"], buys["item"], buys["session"])))
        at = np.concatenate([counted.at, buys["known"]])
        order = np.argsort(at, kind="stable")
        items = with_late_buys(visit_items(visits, with_buys=True), buys, order)
        who, added = additions(visits, buys)
        pages_at, pages = self._pages_in_order(counted, buys)
        return _ToCount(at[order], items, pages_at, pages, who.take(order), added.take(order))

    def _pages_in_order(self, counted: Counted, buys: Array) -> tuple[Array, VisitItems]:
        pages = page_items(counted.visits, with_buys=True)
        if not pages and not self.pages.sizes[0]:
            return _NO_TIMES, NOTHING
        pages, at = (pages, counted.at) if pages else (NOTHING, _NO_TIMES)
        has_any, buys = pages.visits["stop"] > pages.visits["start"], buys.copy()
        buys["item"] = -1  # Which item was bought makes no difference to a page.
        at = np.concatenate([at[has_any], buys["known"]])
        order = np.argsort(at, kind="stable")
        pages = VisitItems(pages.visits.compress(has_any), pages.items)
        return at[order], with_late_buys(pages, buys, order)
