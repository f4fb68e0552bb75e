"""The visits that were counted lately, so that a late buy can be added to its own."""

import numpy as np

from willbuy.engine.counts.visit_items import MAX_ITEMS, VISIT_ITEM, VISIT_SUMMARY, VisitItems
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import slot_of
from willbuy.engine.sessions.labels import LATEST_BUY
from willbuy.engine.sessions.visits import MAX_DELAY

_KEPT = LATEST_BUY + MAX_DELAY
_SESSION = np.dtype([("key", "<i8"), ("newest", "<i8")])


class RecentVisits:
    """Arrays that only grow at their ends. A late buy appends a corrected copy of its visit.

    A session's visits form a chain, from `newest` in the index through `_earlier`.
    """

    def __init__(self) -> None:
        self._allocate(0, 0)

    @property
    def held(self) -> VisitItems:
        """Give all that are here. Later calls leave these arrays as they are."""
        return VisitItems(self._visits[: self._sizes[0]], self._items[: self._sizes[1]])

    def add(self, counted: VisitItems) -> VisitItems:
        """Remember visits, and give them again with each late buy turned into a correction.

        A buy that changes nothing is marked as `skipped`.
        """
        late_buys = int(np.count_nonzero(counted.visits["length"] == 0))
        items = (counted.visits["stop"] - counted.visits["start"]).sum()
        self._make_room(len(counted.visits), int(items) + late_buys * MAX_ITEMS)
        start = int(self._sizes[0])
        stored = VisitItems(self._visits, self._items)
        _append(self._index, self._earlier, stored, self._sizes, counted)
        return VisitItems(self._visits[start : self._sizes[0]], self._items)

    def _make_room(self, visits: int, items: int) -> None:
        if (self._sizes + np.array([visits, items]) > (len(self._visits), len(self._items))).any():
            held = self.held
            known, is_real = held.visits["known"], held.visits["length"] > 0
            kept = held.visits.compress(is_real & (known >= known.max(initial=0) - _KEPT))
            size = int((kept["stop"] - kept["start"]).sum())
            self._allocate(2 * (len(kept) + visits), 2 * (size + items))
            self.add(VisitItems(kept, held.items))

    def _allocate(self, visits: int, items: int) -> None:
        self._visits, self._items = np.empty(visits, VISIT_SUMMARY), np.empty(items, VISIT_ITEM)
        self._index = np.zeros(1 << (visits * 4 // 3 + 1).bit_length(), _SESSION)
        self._earlier, self._sizes = np.empty(visits, np.int64), np.zeros(2, np.int64)


@kernel
def _append(
    index: Array, earlier: Array, stored: VisitItems, sizes: Array, new: VisitItems
) -> None:
    for number in range(len(new.visits)):
        given, at = new.visits[number], sizes[0]
        session = index[slot_of(index, given.session)]
        newest = session.newest if session.key else -1
        if given.length:
            _copy(new, number, stored, sizes)
        elif not _correct(
            stored, sizes, _owner(stored.visits, earlier, newest, given), new, number
        ):
            stored.visits[at] = given
            stored.visits[at].start = stored.visits[at].stop = sizes[1]
            stored.visits[at].skipped = True
            sizes[0] += 1
            continue
        earlier[at], session.key, session.newest = newest, given.session, at


@kernel
def _owner(visits: Array, earlier: Array, newest: int, buy: np.record) -> int:
    """Find the visit that a buy labels: the last one begun by then. Give -1 if there is none."""
    found, at = -1, newest
    while at >= 0:
        is_candidate = visits[at].first <= buy.first and buy.known <= visits[at].last + _KEPT
        if is_candidate and (found < 0 or visits[at].first > visits[found].first):
            found = at
        at = earlier[at]
    return found if found >= 0 and buy.first <= visits[found].last + LATEST_BUY else -1


@kernel
def _copy(source: VisitItems, number: int, stored: VisitItems, sizes: Array) -> None:
    stored.visits[sizes[0]] = source.visits[number]
    visit = stored.visits[sizes[0]]
    start, stop, visit.start = visit.start, visit.stop, sizes[1]
    for at in range(start, stop):
        stored.items[sizes[1]] = source.items[at]
        sizes[1] += 1
    visit.stop = sizes[1]
    sizes[0] += 1


@kernel
def _correct(stored: VisitItems, sizes: Array, owner: int, new: VisitItems, number: int) -> bool:
    """Append a copy of the owner that has bought the item, unless that would change nothing."""
    if owner < 0 or stored.visits[owner].skipped:
        return False
    before, bought = stored.visits[owner], new.items[new.visits[number].start]
    place = 0
    while before.start + place < before.stop:
        if stored.items[before.start + place].item == bought.item:
            break
        place += 1
    is_clicked = before.start + place < before.stop
    if place == MAX_ITEMS or (is_clicked and stored.items[before.start + place].bought):
        return False
    _copy(stored, owner, stored, sizes)
    visit = stored.visits[sizes[0] - 1]
    visit.is_correction, visit.had_bought, visit.bought = True, visit.bought, True
    for at in range(visit.start, visit.stop):
        stored.items[at].had_bought = stored.items[at].bought
    if not is_clicked:
        stored.items[visit.stop] = bought
        visit.stop = sizes[1] = visit.stop + 1
    stored.items[visit.start + place].bought = True
    return True
