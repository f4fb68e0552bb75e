"""What each visitor did in the visits that have ended."""

from collections.abc import Iterable, Iterator

import numpy as np

from willbuy.engine.journal import Change, pack, unpack
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix, put, slot_of
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.labels import ONE_ORDER
from willbuy.engine.sessions.links import REMEMBERED
from willbuy.engine.sessions.visitors import visitors_of
from willbuy.engine.sessions.visits import LONGEST, MAX_DELAY, Spans, Visits
from willbuy.schemas.events import CART, CHECKOUT
from willbuy.schemas.times import SECOND

PAST = np.dtype(
    [
        ("key", "<i8"),
        ("first", "<u4"),  # the first click, in epoch seconds; times are 0 where there is none
        ("last", "<u4"),  # the last click
        ("cart", "<u4"),  # the last addition to the cart
        ("buy", "<u4"),
        ("clicks", "<u2"),  # Counts stop at the largest number that they can hold.
        ("visits", "u1"),
        ("carts", "u1"),
        ("orders", "u1"),
        ("last_clicks", "u1"),  # of the last visit
        ("last_carts", "u1"),
        ("last_checkouts", "u1"),
    ]
)
"""A visitor's past, or what one visit or late buy adds to it."""

WHO = np.dtype([("session", "<i8"), ("user", "<i8"), ("ts", "<i8")])

_ENTRY_ROWS = 2**15
_KEPT = REMEMBERED + 2 * (LONGEST + MAX_DELAY)  # A visit may begin this long before it is counted.


def who_of(visits: Visits) -> Array:
    """Give a WHO for each visit."""
    who = np.empty(len(visits), WHO)
    who["session"], who["ts"] = visits.spans["session"], visits.spans["first"]
    who["user"] = visitors_of(visits)["user"]
    return who


def additions(visits: Visits, late_buys: Rows) -> tuple[Array, Array]:
    """Give a WHO and a PAST for each visit, and then for each late buy."""
    who, added = np.empty(len(late_buys), WHO), np.zeros(len(visits) + len(late_buys), PAST)
    for name in ("session", "user", "ts"):
        who[name] = late_buys[name]
    _sum_up(visits.spans, visits.events.rows, added)
    added["buy"][len(visits) :] = late_buys["ts"] // SECOND
    return np.concatenate([who_of(visits), who], dtype=WHO), added


class VisitorTable:
    """A row for each user, and for each session id that has had visits without one.

    When a session's visit has a user, the session's row is merged into the user's. A row that is
    REMEMBERED too long is read as empty, so it makes no difference when it is really dropped.
    """

    def __init__(self) -> None:
        self._table, self._size = np.zeros(1024, PAST), 0
        self._unsaved: list[Array] | None = None  # changed slots; None to start the journal afresh
        self._journal_rows = 0

    def __len__(self) -> int:
        return self._size

    @property
    def has_journal(self) -> bool:
        return self._unsaved is not None

    def rows(self) -> Array:
        return self._table.compress(self._table["key"] != 0)

    def read(self, to_score: Array, turns: Array, who: Array, added: Array) -> Array:
        """Count additions, and give each of `to_score` its PAST once its `turns` of them are in."""
        if (self._size + len(who)) * 4 > len(self._table) * 3:
            self._make_room(len(who), int(who["ts"].min(initial=to_score["ts"].min(initial=2**61))))
        found, slots = np.zeros(len(to_score), PAST), np.empty(2 * len(who), np.int64)
        new, changed = _read_and_count(self._table, to_score, turns, found, who, added, slots)
        self._size += new
        if changed and self._unsaved is not None:
            self._unsaved.append(slots[:changed])
            self._journal_rows += changed
            if self._journal_rows > max(self._size, _ENTRY_ROWS):
                self._unsaved = None
        return found

    def changes(self, *, whole: bool = False) -> Change:
        """Give the rows that changed since the last call."""
        unsaved, self._unsaved = self._unsaved, []
        if whole or unsaved is None:
            self._journal_rows = 0
            return Change(True, _entries(self.rows(), self._size))
        slots = np.unique(np.concatenate([np.empty(0, np.int64), *unsaved]))
        return Change(False, _entries(self._table.take(slots), self._size))

    def restore(self, entries: Iterable[bytes]) -> None:
        """Load a journal into an empty table."""
        for entry in map(unpack, entries):
            size = int(np.frombuffer(entry["size"], np.int64)[0])
            if size * 4 > len(self._table) * 3:
                self._fill(self.rows(), size)
            put(self._table, np.frombuffer(entry["rows"], PAST))
            self._size = size

    def _make_room(self, more: int, time: int) -> None:
        table = self._table
        seen = np.maximum(table["last"], table["buy"])
        self._table = table.compress(seen > max(time - _KEPT, 0) // SECOND)
        del table, seen  # Free the old table before the new one is made.
        self._size, self._unsaved = len(self._table), None
        self._fill(self._table, self._size + self._size // 8 + more)

    def _fill(self, rows: Array, room: int) -> None:
        self._table = np.zeros(1 << (room * 4 // 3 + 512).bit_length(), PAST)
        put(self._table, rows)


def _entries(rows: Array, size: int) -> Iterator[bytes]:
    for start in range(0, len(rows), _ENTRY_ROWS):
        yield pack(rows=rows[start : start + _ENTRY_ROWS], size=np.array([size], np.int64))


@kernel
def _sum_up(spans: Spans, rows: Rows, added: Array) -> None:
    for index in range(len(spans)):
        span, past, carts, checkouts = spans[index], added[index], 0, 0
        for at in range(span.start, span.split):
            if rows[at].kind == CART:
                past.cart, carts = rows[at].ts // SECOND, carts + 1
        for at in range(span.context_start, span.context_stop):
            checkouts += rows[at].kind == CHECKOUT
        if span.stop > span.buys_start:
            past.buy, past.orders = rows[span.stop - 1].ts // SECOND, 1
        past.first, past.last, past.visits = span.first // SECOND, span.last // SECOND, 1
        past.clicks = min(span.split - span.start, 2**16 - 1)
        past.last_clicks, past.last_checkouts = min(past.clicks, 255), min(checkouts, 255)
        past.carts = past.last_carts = min(carts, 255)


@kernel
def _read_and_count(
    table: Array,
    to_score: Array,
    turns: Array,
    found: Array,
    who: Array,
    added: Array,
    slots: Array,
) -> tuple[int, int]:
    """Give how many rows are new, and how many changed `slots` were noted."""
    blank = np.zeros(1, PAST)
    new = changed = read = 0
    for counted in range(len(who) + 1):
        while read < len(turns) and turns[read] <= counted:
            each = to_score[read]
            _merge(found[read], table[slot_of(table, each.session)], each.ts)
            if each.user:
                _merge(found[read], table[slot_of(table, _key_of(each))], each.ts)
            read += 1
        if counted == len(who):
            break
        each = who[counted]
        key = _key_of(each)
        slots[changed] = slot = slot_of(table, key)
        changed, new = changed + 1, new + (table[slot].key == 0)
        if _is_forgotten(table[slot], each.ts):
            table[slot] = blank[0]
        table[slot].key = key
        own = slot_of(table, each.session) if each.user and each.session else slot
        if own != slot and table[own].key:
            _merge(table[slot], table[own], each.ts)
            table[own] = blank[0]
            table[own].key, slots[changed], changed = each.session, own, changed + 1
        is_late_buy = added[counted].visits == 0
        if is_late_buy and abs(each.ts - np.int64(table[slot].buy) * SECOND) > ONE_ORDER:
            table[slot].orders = _sum_up_to(255, table[slot].orders, 1)
        _merge(table[slot], added[counted], each.ts)
    return new, changed


@kernel
def _key_of(who: np.record) -> int:
    """A user's key is mixed again, since a user and a session may have the same id."""
    return mix(who.user) if who.user else who.session


@kernel
def _is_forgotten(past: np.record, time: int) -> bool:
    return bool(np.int64(max(past.last, past.buy)) * SECOND < time - REMEMBERED)


@kernel
def _merge(into: np.record, other: np.record, time: int) -> None:
    if _is_forgotten(other, time):
        return
    if other.last and other.last >= into.last:
        into.last, into.last_clicks = other.last, other.last_clicks
        into.last_carts, into.last_checkouts = other.last_carts, other.last_checkouts
    if other.first and (other.first < into.first or not into.first):
        into.first = other.first
    into.cart, into.buy = max(into.cart, other.cart), max(into.buy, other.buy)
    into.clicks = _sum_up_to(2**16 - 1, into.clicks, other.clicks)
    into.visits = _sum_up_to(255, into.visits, other.visits)
    into.carts = _sum_up_to(255, into.carts, other.carts)
    into.orders = _sum_up_to(255, into.orders, other.orders)


@kernel
def _sum_up_to(most: int, one: int, two: int) -> int:
    return min(one + two, most)
