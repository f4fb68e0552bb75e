"""Which user a session id belongs to, and which session a user was in last.

Events are taken in the order in which they became known, once the watermark has passed them. So
it makes no difference which partition was read first.

What a link means for a visit is written into the visit as a *link row*: an `identify` event with
the LINKED columns. The history keeps it, so nothing that reads visits needs these tables.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from willbuy.engine.journal import Change, pack, unpack
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import put, slot_of
from willbuy.engine.sessions.events import (
    IS_CLICK,
    LINKED,
    NO_EVENTS,
    ROW,
    TEXTS,
    Events,
    Rows,
)
from willbuy.engine.sessions.labels import LATEST_BUY
from willbuy.engine.sessions.visits import MAX_DELAY
from willbuy.schemas.events import BUY, CART, IDENTIFY
from willbuy.schemas.times import DAY, MINUTE, SECOND

REMEMBERED = 90 * DAY
"""A visitor who has been unseen for this long is forgotten."""

_LINK = np.dtype(
    [
        ("key", "<i8"),  # the session's
        ("user", "<i8"),
        ("named", "<i8"),  # the latest click at which a visit of the session was told its user
        ("seen", "<u4"),  # in minutes
        ("text_at", "<u4"),  # of the session id and the user id, each NUL-terminated
    ]
)
_USER = np.dtype(
    [
        ("key", "<i8"),
        ("origin", "<i8"),  # the first session that was linked to the user
        ("session", "<i8"),  # the one with the latest click
        ("previous", "<i8"),  # the one before it
        ("since", "<i8"),  # the first click after that change of session
        ("clicked", "<i8"),  # the latest click
        ("seen", "<u4"),
        ("clicks", "u1"),  # in all of the user's sessions, since the last pause of a timeout
        ("carts", "u1"),
        ("buys", "u1"),
        ("spare", "u1"),
    ]
)
_CLAIM = np.dtype([("text_at", "<i8"), ("known", "<i8")])  # `known` is 0 until the buy is claimed
_USER_FIELD = TEXTS.index("user")
_ENTRY_ROWS = 2**15
_MAX_CHAIN = 10_000


class Chains(NamedTuple):
    """Open events, of which `places` are to be taken."""

    rows: Rows
    text: Array
    earlier: Array  # for each row, the one before it in its session, or -1
    places: Array
    newest: Array  # for each of `places`, its session's newest row


class _Tables(NamedTuple):
    links: Array
    users: Array
    text: Array
    sizes: Array  # how much of each of the three is in use


class Links:
    def __init__(self, timeout: int) -> None:
        self._timeout, self._tables = timeout, _empty_tables(0, 0, 0)
        self.waiting = NO_EVENTS  # buys with a user alone, whose visit is not known yet
        self._saved: tuple[int, int] | None = None  # the journal's time, and its size of text
        self._time = self._journal_rows = 0

    def __bool__(self) -> bool:
        return bool(self._tables.sizes[0] or len(self.waiting))

    def wait(self, buys: Events) -> None:
        self.waiting = Events.concat([self.waiting, buys])

    def advance(self, chains: Chains, since: int, time: int) -> tuple[Events, Events]:
        """Take the events that became known from `since` to `time`.

        Give the rows to add to the sessions, and the buys for which there is no session so far.
        """
        self._make_room(chains, since)
        buys = self.waiting[np.argsort(self.waiting.rows["user"])]
        known = buys.rows["known"]
        due = np.flatnonzero((since <= known) & (known < time))
        link_rows, claims = _take(self._tables, chains, buys.rows, due, self._timeout)
        is_claimed, self._time = claims["known"] > 0, time
        self.waiting = buys[~is_claimed & (known + MAX_DELAY >= time)]
        unclaimed = buys[due[claims["known"][due] != known[due]]]
        if not is_claimed.any():
            return link_rows, unclaimed
        claims = claims[is_claimed]
        sessions = _named(self._tables.text, claims["text_at"].copy()).texts("session")
        claimed = buys[is_claimed].to_frame(with_arrival=True)
        claimed = claimed.with_columns(session=pl.Series(sessions), known=claims["known"].copy())
        return Events.concat([link_rows, Events.from_frame(claimed)]), unclaimed

    def preview(self, chains: Chains) -> Events:
        """Give the link rows that some sessions' newest events will bring, and change nothing."""
        size, room = len(chains.places), _text_room(chains.rows, chains.places)
        self._make_room(chains, self._time)
        own = self._tables
        assert own.sizes[2] + room <= len(own.text)  # New ids go to the unused end of the text.
        scratch = _Tables(_table(_LINK, size), _table(_USER, 2 * size), own.text, own.sizes.copy())
        _copy_rows_of(chains, own, scratch)
        return _take(scratch, chains, NO_EVENTS.rows, np.empty(0, np.int64), self._timeout)[0]

    def changes(self, *, whole: bool = False) -> Change:
        """Give the rows that changed since the last call, and all the waiting buys."""
        links, users, text, sizes = self._tables
        if whole or self._saved is None or self._journal_rows > 2 * sizes[:2].sum() + 1000:
            self._saved, self._journal_rows, whole = (0, 0), 0, True
        time, start = self._saved
        changed = [_seen_since(table, time) for table in (links, users)]
        self._saved = self._time, int(sizes[2])
        self._journal_rows += sum(map(len, changed)) + len(self.waiting) + 1
        return Change(whole, _entries(changed, text[start : sizes[2]], self.waiting))

    def restore(self, entries: Iterable[bytes]) -> None:
        """Load a journal into empty links."""
        stored = {name: bytearray() for name in ("links", "users", "ids")}
        for entry in map(unpack, entries):
            if "texts" in entry:
                self.waiting = Events.from_columns(entry)
            else:
                for name, data in entry.items():
                    stored[name] += data
        links, users = np.frombuffer(stored["links"], _LINK), np.frombuffer(stored["users"], _USER)
        ids = np.frombuffer(stored["ids"], np.uint8)
        self._tables = _filled(_empty_tables(len(links), len(users), len(ids)), links, users, ids)

    def _make_room(self, chains: Chains, time: int) -> None:
        """Grow the tables if these events might not fit, and drop what is forgotten by `time`."""
        links, users, text, sizes = self._tables
        more, room = len(chains.places), _text_room(chains.rows, chains.places)
        is_full = (sizes[0] + more) * 4 > len(links) * 3 or (sizes[1] + more) * 4 > len(users) * 3
        if is_full or sizes[2] + room > len(text):
            links, users = (_seen_since(each, time - REMEMBERED) for each in (links, users))
            ids, links["text_at"] = _gather_ids(text, links["text_at"].astype(np.int64))
            tables = _empty_tables(len(links) + more, len(users) + more, len(ids) + room)
            self._tables, self._saved = _filled(tables, links, users, ids), None


def _table(row: np.dtype[np.void], size: int) -> Array:
    return np.zeros(1 << (size * 3 // 2 + 16).bit_length(), row)


def _empty_tables(links: int, users: int, text: int) -> _Tables:
    room = np.empty(2 * text + 2**16, np.uint8)  # It takes no memory until it is used.
    return _Tables(_table(_LINK, links), _table(_USER, users), room, np.zeros(3, np.int64))


def _filled(tables: _Tables, links: Array, users: Array, ids: Array) -> _Tables:
    for which, (table, rows) in enumerate(((tables.links, links), (tables.users, users))):
        put(table, rows)
        tables.sizes[which] = np.count_nonzero(table["key"])
    tables.text[: len(ids)], tables.sizes[2] = ids, len(ids)
    return tables


def _seen_since(table: Array, time: int) -> Array:
    return table.compress((table["key"] != 0) & (table["seen"] >= time // MINUTE))


def _entries(tables: list[Array], ids: Array, waiting: Events) -> Iterator[bytes]:
    for name, rows in zip(("links", "users", "ids"), (*tables, ids), strict=True):
        step = _ENTRY_ROWS * _LINK.itemsize // rows.itemsize
        for start in range(0, len(rows), step):
            yield pack(**{name: rows[start : start + step]})
    yield pack(**waiting.to_columns())


def _take(
    tables: _Tables, chains: Chains, buys: Rows, due: Array, timeout: int
) -> tuple[Events, Array]:
    """Take events, and the `due` ones of the buys (sorted by user), as they became known."""
    rows = np.concatenate([chains.rows.take(chains.places), buys.take(due)], dtype=ROW)
    ties = rows["session"] + rows["user"] * 3 + rows["kind"]
    rank = np.where(rows["session"] == 0, 2, ~IS_CLICK[rows["kind"]])
    order = np.lexsort((ties, rows["ts"] * 4 + rank, rows["known"] * 2 + (rank == 2)))
    claims = np.zeros(len(buys), _CLAIM)
    made = _follow(tables, chains, order, due, buys, buys["user"].copy(), claims, timeout)
    if not len(made):
        return NO_EVENTS, claims
    link_rows = _named(tables.text, made["text_at"].copy())
    for name in ("ts", "known", *LINKED):
        link_rows.rows[name] = made[name]
    return link_rows, claims


def _named(text: Array, starts: Array) -> Events:
    ids = _gather_ids(text, starts)[0].tobytes()
    return Events.of(ids, len(starts), ("session", "user"), kind=IDENTIFY)


@kernel
def _follow(
    tables: _Tables,
    chains: Chains,
    order: Array,
    due: Array,
    buys: Rows,
    buyers: Array,
    claims: Array,
    timeout: int,
) -> Rows:
    """Update the tables, claim buys, and give the link rows, with `text_at` in the tables' text."""
    made, size = np.zeros(len(chains.places), ROW), 0
    for number in order:
        if number >= len(chains.places):
            at = due[number - len(chains.places)]
            _claim(tables, buys[at], claims[at], buys[at].known)
            continue
        row = chains.rows[chains.places[number]]
        link = tables.links[slot_of(tables.links, row.session)]
        is_linked = _is_remembered(link, row.known)
        if not is_linked and not row.user:
            continue
        is_new = row.user != 0 and not (is_linked and link.user == row.user)
        if is_new:
            _link(tables, link, row, chains.text)
        user = _user_of(tables, link, row.known)
        is_needed = is_new and user.origin != row.session
        if IS_CLICK[row.kind]:
            is_needed |= _note_click(user, link, row, made[size], timeout)
        elif is_new:
            _note_link(user, row, chains, chains.newest[number], timeout)
        if row.kind == BUY:
            user.buys += user.buys < 255
        if is_needed:
            made[size].ts, made[size].known = row.ts, row.known
            made[size].origin, made[size].text_at = user.origin, link.text_at
            size += 1
        at = np.searchsorted(buyers, user.key)
        while at < len(buys) and buyers[at] == user.key:
            if buys[at].known < row.known <= buys[at].known + MAX_DELAY and not claims[at].known:
                _claim(tables, buys[at], claims[at], row.known)
            at += 1
    return made[:size]


@kernel
def _is_remembered(entry: np.record, time: int) -> bool:
    return bool(entry.key != 0 and entry.seen >= (time - REMEMBERED) // MINUTE)


@kernel
def _link(tables: _Tables, link: np.record, row: np.record, text: Array) -> None:
    tables.sizes[0] += link.key == 0
    link.key, link.user, link.named, link.text_at = row.session, row.user, 0, tables.sizes[2]
    field, size = 0, tables.sizes[2]
    for at in range(row.text_at, row.text_at + row.text_size):
        if field == 0 or field == _USER_FIELD:
            tables.text[size] = text[at]
            size += 1
        field += text[at] == 0
    tables.sizes[2] = size


@kernel
def _user_of(tables: _Tables, link: np.record, time: int) -> np.record:
    """Give the row of a link's user, and mark both as seen."""
    user: np.record = tables.users[slot_of(tables.users, link.user)]
    if not _is_remembered(user, time):
        tables.sizes[1] += user.key == 0
        user.key, user.origin = link.user, link.key
        user.session = user.previous = user.since = user.clicked = 0
        user.clicks = user.carts = user.buys = 0
    link.seen = user.seen = time // MINUTE
    return user


@kernel
def _note_click(
    user: np.record, link: np.record, row: np.record, link_row: np.record, timeout: int
) -> bool:
    """Move the user to a click's session. Tell whether its visit needs `link_row`."""
    is_first = abs(row.ts - link.named) >= timeout or row.known > row.ts
    is_needed = is_first and (row.user == 0 or user.origin != row.session)
    if is_first:
        link.named = row.ts
    if row.ts < user.clicked:
        if row.session != user.session:
            user.previous = row.session
        return bool(is_needed)
    if row.ts - user.clicked >= timeout:
        user.clicks = user.carts = user.buys = 0
    elif user.session != row.session and user.clicks:
        link_row.other_clicks, link_row.other_carts = user.clicks, user.carts
        link_row.other_buys = user.buys
        link_row.other_seconds = min((row.ts - user.clicked) // SECOND, 2**16 - 1)
        is_needed = True
    _move(user, row.session, row.ts, row.ts)
    user.clicks += user.clicks < 255
    user.carts += row.kind == CART and user.carts < 255
    return bool(is_needed)


@kernel
def _note_link(user: np.record, row: np.record, chains: Chains, newest: int, timeout: int) -> None:
    """Move the user to a newly linked session, unless another has a later visit."""
    first, last, at = row.ts, 0, newest
    for _ in range(_MAX_CHAIN):
        if at < 0:
            break
        other = chains.rows[at]
        if IS_CLICK[other.kind] and row.known - timeout <= other.known <= row.known:
            first, last = min(first, other.ts), max(last, other.ts)
        at = chains.earlier[at]
    if last > user.clicked:
        _move(user, row.session, first, last)
    elif not last and row.ts - user.clicked > LATEST_BUY:  # Its visit, if any, has ended.
        _move(user, row.session, row.ts - LATEST_BUY, row.ts)
        user.clicks = user.carts = user.buys = 0


@kernel
def _move(user: np.record, session: int, first: int, last: int) -> None:
    if user.session != session:
        user.previous, user.session, user.since = user.session, session, first
    user.clicked = last


@kernel
def _claim(tables: _Tables, buy: np.record, claim: np.record, time: int) -> None:
    """Give a buy to the session that its user was in last when it happened, if there is one."""
    user = tables.users[slot_of(tables.users, buy.user)]
    if _is_remembered(user, time) and buy.ts - user.clicked <= LATEST_BUY:
        session = user.session if buy.ts >= user.since else user.previous
        link = tables.links[slot_of(tables.links, session)]
        if _is_remembered(link, time):
            claim.text_at, claim.known = link.text_at, time
            user.seen = time // MINUTE
            user.buys += user.buys < 255


@kernel
def _copy_rows_of(chains: Chains, tables: _Tables, to: _Tables) -> None:
    for place in chains.places:
        row = chains.rows[place]
        link = slot_of(tables.links, row.session)
        put(to.links, tables.links[link : link + 1])
        for key in (row.user, tables.links[link].user):
            user = slot_of(tables.users, key)
            put(to.users, tables.users[user : user + 1])


@kernel
def _text_room(rows: Rows, places: Array) -> int:
    size = 0
    for place in places:
        size += rows[place].text_size * (rows[place].user != 0)
    return size


@kernel
def _gather_ids(text: Array, starts: Array) -> tuple[Array, Array]:
    """Copy the pairs of ids that begin at `starts`, and say where each begins in the copy."""
    bounds = np.zeros(len(starts) + 1, np.int64)
    for number in range(len(starts)):
        at, ends = starts[number], 0
        while ends < 2:
            ends += text[at] == 0
            at += 1
        bounds[number + 1] = bounds[number] + at - starts[number]
    ids = np.empty(bounds[-1], np.uint8)
    for number in range(len(starts)):
        for at in range(bounds[number + 1] - bounds[number]):
            ids[bounds[number] + at] = text[starts[number] + at]
    return ids, bounds[:-1]
