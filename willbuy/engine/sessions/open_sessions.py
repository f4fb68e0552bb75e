"""The events of visits that have not ended yet."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from willbuy.engine.journal import Change, pack, unpack
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import put, slot_of
from willbuy.engine.sessions import format1
from willbuy.engine.sessions.events import IS_CLICK, NO_EVENTS, ROW, Events, copy_rows
from willbuy.engine.sessions.links import Chains, Links
from willbuy.engine.sessions.visits import MAX_DELAY, NO_VISITS, Visits, cut
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, IDENTIFY
from willbuy.schemas.times import MAX_TIME, MIN_TIME

MAX_OPEN_EVENTS = 250_000
"""What one session may have in visits that are still open."""

# A session's rows form a chain from `newest` through `earlier`. Nothing of it ends before `due`.
_SESSION = np.dtype(
    [("key", "<i8"), ("due", "<i8"), ("newest", "<i4"), ("held", "<i4"), ("has_visit", "?")],
    align=True,
)
_CLOSED = -2
_SLICE = 2**14  # rows handled at once where all of them are copied, to bound the memory


@dataclass(frozen=True, slots=True)
class Finished:
    """What ended before `time`, and had not before: visits in end order, and the buys in none."""

    visits: Visits
    loose_buys: Events
    time: int
    stray_context: int = 0  # how many context events were let go, since they are in no visit
    buyers: Array = field(default_factory=partial(np.empty, 0, np.int64))
    """The sessions that were given a buy which named a user alone."""


class Sessions:
    """An append-only array of events with an index by session.

    Time only moves through `finish`. How often it is called does not change the visits, as long
    as it is called before `add` wherever `must_finish` says so.

    A buy that is in no visit is given out as soon as it is due, to be counted for the ended visit
    that it may belong to. It also stays for MAX_DELAY, in case its own clicks are still to come.
    Context that is in no visit stays for a timeout, in case it is the lead-in of one.
    """

    def __init__(self, timeout: int) -> None:
        self.timeout, self._time = timeout, MIN_TIME
        self._index, self._keys = np.zeros(1024, _SESSION), 0
        self.links, self._has_users = Links(timeout), False
        self._begin(0, 0)

    def _begin(self, rows: int, text: int) -> None:
        """Start with room for this much, which takes no memory until it is used."""
        self._rows, self._text = np.empty(rows, ROW), np.empty(text, np.uint8)
        self._earlier = np.empty(rows, np.int32)
        self._size = self._text_size = self._closed = 0
        self._linked = 0  # The links have taken all rows before this one.
        self._saved: int | None = None  # rows already in the journal; None to start it afresh
        self._unsaved_closed: list[Array] = []

    def __len__(self) -> int:
        """Count the sessions that have an open visit."""
        return int(np.count_nonzero(self._index["has_visit"]))

    def add(self, events: Events) -> Array:
        """Take events, and give the places of those refused for MAX_OPEN_EVENTS."""
        if not (has_session := events.rows["session"] != 0).all():
            self.links.wait(events[~has_session])
            places: Array = np.flatnonzero(has_session)[self.add(events[has_session])]
            return places
        self._has_users = self._has_users or bool(events.rows["user"].any())
        if (self._keys + len(events)) * 4 > len(self._index) * 3:
            self._index_anew(len(events))
        start = self._size
        self._append(events)
        self._keys += _chain(self._index, self._earlier, events.rows, start, self.timeout)
        refused = np.flatnonzero(self._earlier[start : self._size] == _CLOSED)
        if len(refused):
            self._close(refused + start)
        return refused

    def must_finish(self, events: Events, time: int) -> bool:
        """Tell whether events would fare differently after `finish(time)`."""
        waiting = self.links.waiting.rows
        if len(waiting) and self._time < time and (events.rows["ts"] < time).any():
            return True
        return bool(_any_overdue(self._index, events.rows, time))

    def finish(self, time: int) -> Finished:
        """Take out the visits that ended before `time`."""
        since, self._time = self._time, max(self._time, time)
        buyers, unclaimed = self._link(since, time)
        slots = _due_slots(self._index, time)
        if not len(slots):
            return Finished(NO_VISITS, unclaimed.pack(), time, 0, buyers)
        rows, groups = _chains(self._index, self._earlier, slots)
        events = self._events()[rows]
        whole = cut(events, self.timeout, groups)
        kinds, is_over = events.rows["kind"], whole.is_loose & (whole.due < time)
        waits = is_over & (kinds == BUY)
        strays = int(np.count_nonzero(is_over & ~waits & (kinds != IDENTIFY)))
        due = np.where(waits, events.rows["known"] + MAX_DELAY, whole.due)
        _rechain(self._index, self._earlier, slots, rows, groups, due, whole.is_loose, time)
        self._close(rows[due < time])
        if self._closed > max(self._size // 2, 1024) or self._closed == self._size:
            self._compact()
        ended = whole.visits[whole.visits.spans["known"] + self.timeout < time]
        known = whole.loose_buys.rows["known"]
        loose_buys = whole.loose_buys[(since <= known) & (known < time)]
        loose_buys = Events.concat([loose_buys, unclaimed])
        return Finished(Visits.concat([ended.in_end_order()]), loose_buys, time, strays, buyers)

    def _link(self, since: int, time: int) -> tuple[Array, Events]:
        """Let the links take what became known in a period, and add the rows that they make.

        Give the sessions that got a buy, and the buys of users who have no visit.
        """
        if time <= since or not (self._has_users or self.links):
            return np.empty(0, np.int64), NO_EVENTS
        start, known = self._linked, self._rows["known"][self._linked : self._size]
        is_open = self._earlier[start : self._size] != _CLOSED
        self._linked += int(np.argmax(np.append(known >= time, True)))
        places = start + np.flatnonzero(is_open & (since <= known) & (known < time))
        made, unclaimed = self.links.advance(self._chains_of(places), since, time)
        self.add(made)
        buyers: Array = made.rows["session"][made.rows["kind"] == BUY]
        return buyers, unclaimed

    def _chains_of(self, places: Array) -> Chains:
        newest = self._index["newest"][_slots(self._index, self._rows["session"][places])]
        return Chains(self._rows, self._text, self._earlier, places, newest)

    def visits(self, keys: Array, most_events: int = MAX_OPEN_EVENTS) -> Visits:
        """Give the open visits of distinct sessions, leaving out sessions with more events."""
        slots = _slots(self._index, keys)
        sizes = self._index["held"][slots]
        slots = slots[(sizes > 0) & (sizes <= most_events)]
        rows, groups = _chains(self._index, self._earlier, slots)
        events = self._events()[rows]
        if self._has_users or self.links:
            newest = rows[events.rows["known"] >= self._time]
            if len(link_rows := self.links.preview(self._chains_of(newest))):
                return cut(Events.concat([events, link_rows]), self.timeout).visits
        return cut(events, self.timeout, groups).visits

    def with_open_visit(self) -> Array:
        """Give the keys of all sessions that have an open visit."""
        return self._index["key"].compress(self._index["has_visit"])

    def held(self, keys: Array) -> Array:
        """Keep the sessions that have an open visit."""
        return keys.compress(self._index["has_visit"][_slots(self._index, keys)])

    def changes(self, *, whole: bool = False) -> Change:
        """Give what was added and closed since the last call."""
        if whole or self._saved is None:
            self._saved, whole = 0, True
            self._unsaved_closed = [np.flatnonzero(self._earlier[: self._size] == _CLOSED)]
        entries = _entries(self._events()[self._saved :], self._unsaved_closed, self._time)
        self._saved, self._unsaved_closed = self._size, []
        return Change(whole, entries)

    def restore(self, entries: Iterable[bytes]) -> None:
        """Load a journal into empty sessions."""
        batches, closed = [], [np.empty(0, np.int64)]
        for entry in map(unpack, entries):
            if "closed" in entry:
                closed.append(np.frombuffer(entry["closed"], np.int64))
            elif "time" in entry:
                self._time = int(np.frombuffer(entry["time"], np.int64)[0])
            else:
                batches.append(
                    format1.events(entry) if "rows" in entry else Events.from_columns(entry)
                )
        is_open = np.ones(sum(map(len, batches)), bool)
        is_open[np.concatenate(closed)] = False
        while batches:
            batch = batches.pop(0)
            self.add(batch[is_open[: len(batch)]])
            is_open = is_open[len(batch) :]

    def _events(self) -> Events:
        return Events(self._rows[: self._size], self._text)

    def _append(self, events: Events) -> None:
        start, self._size = self._size, self._size + len(events)
        self._rows = _grown(self._rows, self._size)
        self._earlier = _grown(self._earlier, self._size)
        self._text = _grown(self._text, self._text_size + int(events.rows["text_size"].sum()))
        self._text_size = copy_rows(
            events.rows, events.text, self._rows[start:], self._text, self._text_size
        )

    def _close(self, rows: Array) -> None:
        self._closed += len(rows)
        if self._saved is not None:
            self._unsaved_closed.append(rows)

    def _compact(self) -> None:
        """Move the open rows to new arrays. The old ones may still be on their way to a journal."""
        events, earlier = self._events(), self._earlier[: self._size]
        is_open = earlier != _CLOSED
        self._begin(3 * (self._size - self._closed), 2 * self._text_size)
        for start in range(0, len(events), _SLICE):
            self._append(events[start : start + _SLICE][is_open[start : start + _SLICE]])
        places = np.append(np.cumsum(is_open, dtype=np.int32) - 1, np.int32(-1))  # -1 stays -1.
        self._earlier[: self._size] = places[earlier[is_open]]
        self._index["newest"] = places[self._index["newest"]]
        if len(self._index) > 16 * np.count_nonzero(self._index["held"]):  # Each `finish` scans it.
            self._index_anew(0)

    def _index_anew(self, more: int) -> None:
        held = self._index.compress(self._index["held"] > 0)
        self._index = np.zeros(1 << (2 * (len(held) + more) + 1).bit_length(), _SESSION)
        put(self._index, held)
        self._keys = len(held)


def finish_all(chunks: Iterable[Events], sessions: Sessions) -> Iterator[Finished]:
    """Run chunks that follow each other in time through the sessions, to the end."""
    time = MIN_TIME
    for chunk in chunks:
        if len(refused := sessions.add(chunk)):
            raise WillbuyError(
                f"Session {chunk[refused].texts('session')[0]!r} has over {MAX_OPEN_EVENTS:,} "
                "events in a row. Take it out of the log, or check the session column."
            )
        time = int(chunk.rows["ts"].max(initial=time))
        yield sessions.finish(time)
    yield sessions.finish(time + sessions.timeout + 1)


def _entries(added: Events, closed: list[Array], time: int) -> Iterator[bytes]:
    for start in range(0, len(added), _SLICE):
        yield pack(**added[start : start + _SLICE].to_columns())
    if closed:
        yield pack(closed=np.concatenate(closed))
    yield pack(time=np.array([time]))


def _grown(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.empty(size + size // 2, array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger


@kernel
def _chain(index: Array, earlier: Array, rows: Array, start: int, timeout: int) -> int:
    """Link new rows to their sessions. Give how many keys are new."""
    keys = 0
    for at in range(len(rows)):
        row = rows[at]
        session = index[slot_of(index, row.session)]
        keys += session.key == 0
        if session.held == 0:
            session.key, session.due, session.newest = row.session, MAX_TIME, -1
        if session.held == MAX_OPEN_EVENTS:
            earlier[start + at] = _CLOSED
            continue
        earlier[start + at], session.newest = session.newest, start + at
        session.held += 1
        session.has_visit |= IS_CLICK[row.kind]
        session.due = min(session.due, row.known if row.kind == BUY else row.known + timeout)
    return keys


@kernel
def _rechain(
    index: Array,
    earlier: Array,
    slots: Array,
    rows: Array,
    groups: Array,
    due: Array,
    is_loose: Array,
    time: int,
) -> None:
    """Close the rows that are due before `time`, and link the others again."""
    for group in range(len(slots)):
        session = index[slots[group]]
        session.due, session.newest, session.held, session.has_visit = MAX_TIME, -1, 0, False
        for at in range(groups[group], groups[group + 1]):
            if due[at] < time:
                earlier[rows[at]] = _CLOSED
            else:
                earlier[rows[at]], session.newest = session.newest, rows[at]
                session.held += 1
                session.has_visit |= not is_loose[at]
                session.due = min(session.due, due[at])


@kernel
def _chains(index: Array, earlier: Array, slots: Array) -> tuple[Array, Array]:
    """Give the sessions' rows, oldest first, and the bounds between the sessions."""
    groups = np.zeros(len(slots) + 1, np.int64)
    for group in range(len(slots)):
        groups[group + 1] = groups[group] + index[slots[group]].held
    rows = np.empty(groups[-1], np.int64)
    for group in range(len(slots)):
        row = index[slots[group]].newest
        for at in range(groups[group + 1] - 1, groups[group] - 1, -1):
            rows[at], row = row, earlier[row]
    return rows, groups


@kernel
def _due_slots(index: Array, time: int) -> Array:
    slots, size = np.empty(len(index), np.int64), 0
    for slot in range(len(index)):
        slots[size] = slot
        size += (index[slot].held > 0) & (index[slot].due < time)
    return slots[:size]


@kernel
def _slots(index: Array, keys: Array) -> Array:
    slots = np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        slots[at] = slot_of(index, keys[at])
    return slots


@kernel
def _any_overdue(index: Array, rows: Array, time: int) -> bool:
    for at in range(len(rows)):
        session = index[slot_of(index, rows[at].session)]
        is_full = session.held + len(rows) > MAX_OPEN_EVENTS
        if session.held and session.due < time and (rows[at].ts < time or is_full):
            return True
    return False
