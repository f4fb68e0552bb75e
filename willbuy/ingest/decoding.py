"""Kafka values to events.

The rules are those for files (storage/logs/cells.py), but their data frames cost milliseconds a
call. So what is plainly right takes a short cut, which the tests hold equal to the rules.
"""

import functools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, repeat
from operator import attrgetter, sub
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import NO_EVENTS, Events
from willbuy.ingest.mapping import USUAL_FIELDS, Mapping
from willbuy.ingest.records import ExtractedFields, as_cells, find_fields, not_too_large, parse_each
from willbuy.ingest.times import from_epoch
from willbuy.ingest.validation import WRONG_TYPE, RowError, check
from willbuy.schemas.events import BUY, CLICK, EARLIEST, MAX_ID_BYTES
from willbuy.schemas.settings import Settings

TEXTS = ("session", "item", "category", "user")

_SLICE_BYTES = 2**22  # Parsed JSON can take 30 times its size.
_EPOCH = datetime.fromtimestamp(0, UTC)
_EXACT = 4 * 10**12  # Until the year 2096, a float of seconds holds every microsecond.

_Text = Annotated[str, Meta(max_length=MAX_ID_BYTES // 4)]  # A character takes up to 4 bytes.
_Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES // 4)] | _Whole
_Amount = Annotated[float, Meta(ge=-1e30, le=1e30)]


class _Message(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """A plain event under willbuy's own names."""

    session: _Id
    ts: datetime | _Whole
    item: _Id
    category: _Text | _Whole = ""
    user: _Text | _Whole = ""
    type: _Text | _Whole | None = None
    labelled: bool = True
    price: _Amount = 0.0
    quantity: _Amount = 0.0


class _Row(_Message, array_like=True):
    """The same, from the fields that were found under a shop's names."""


_parse_message = msgspec.json.Decoder(_Message).decode
_parse_row = functools.partial(msgspec.convert, type=_Row)
_DEFAULTS = {
    "time" if field.name == "ts" else field.name: None if field.required else field.default
    for field in msgspec.structs.fields(_Row)
}


@dataclass(frozen=True, slots=True)
class Decoded:
    events: Events
    records: Array  # for each event the place of its value, ascending
    rejects: list[RowError]  # a value's place, a short cause and a sentence
    ignored: int  # values of other event types


class Decoder:
    """What a value gives never depends on the others in its batch."""

    def __init__(self, settings: Settings) -> None:
        self._mapping = Mapping.of(settings)
        self._one_topic = settings.topic("clicks") == settings.topic("buys")
        # Settings can give one of our names another role, as --session-field user does.
        own = {role: names.split()[0] for role, names in USUAL_FIELDS.items()}
        self._reads_own = self._mapping.columns(own.values()) == own

    def decode_both(self, clicks: list[bytes | None], buys: list[bytes | None]) -> Decoded:
        """Decode the values of both topics as one list, the clicks first."""
        if not (clicks and buys):
            return self.decode(buys, "buys") if buys else self.decode(clicks, "clicks")
        one, two = self.decode(clicks, "clicks"), self.decode(buys, "buys")
        return Decoded(
            Events.concat([one.events, two.events]),
            np.concatenate([one.records, two.records + len(clicks)]),
            one.rejects + [(at + len(clicks), cause, why) for at, cause, why in two.rejects],
            one.ignored + two.ignored,
        )

    def decode(self, values: list[bytes | None], topic: Literal["clicks", "buys"]) -> Decoded:
        kind = BUY if topic == "buys" and not self._one_topic else CLICK
        parts = [Decoded(NO_EVENTS, np.empty(0, np.int64), [], 0)]
        # A topic in a shop's own shape would pay for a failed attempt on every value.
        if self._reads_own and parse_each(_parse_message, values[:4])[0]:
            parts = [self._plain(*parse_each(_parse_message, not_too_large(values)), kind)]
        if len(parts[0].records) == len(values):
            return parts[0]
        others = np.delete(np.arange(len(values)), parts[0].records)
        sizes = np.cumsum([len(values[place] or b"") for place in others.tolist()])
        for places in np.split(others, np.flatnonzero(np.diff(sizes // _SLICE_BYTES)) + 1):
            found = find_fields([values[place] for place in places.tolist()], places, self._mapping)
            parts += self._mapped(found, kind)
        records = np.concatenate([part.records for part in parts])
        order = np.argsort(records, kind="stable")
        return Decoded(
            Events.concat([part.events for part in parts])[order],
            records[order],
            [reject for part in parts for reject in part.rejects],
            sum(part.ignored for part in parts),
        )

    def _mapped(self, found: ExtractedFields, kind: int) -> list[Decoded]:
        """Pass over other event types, take what is plain, and have the rest judged."""
        faulty = [record for record, _, _ in found.faults]
        is_other = self._kinds(found.columns.get("type", [None] * len(found.records)), kind) < 0
        is_other &= ~np.isin(found.records, faulty)
        ignored = len(np.unique(found.records[is_other]))
        if ignored:
            found = found[~is_other]
        columns = [
            _filled(found.columns.get(role), default, len(found.records))
            for role, default in _DEFAULTS.items()
        ]
        easy = self._plain(*parse_each(_parse_row, zip(*columns, strict=True)), kind)
        records = found.records[easy.records]
        hard = np.concatenate((np.delete(found.records, easy.records), faulty))
        whole = ~np.isin(records, hard)  # An order stands or falls with all of its items.
        part = Decoded(easy.events[whole], records[whole], [], ignored)
        return [part, self._judged(found[np.isin(found.records, hard)], kind)]

    def _judged(self, found: ExtractedFields, kind: int) -> Decoded:
        if not len(found.records):
            return Decoded(NO_EVENTS, found.records, found.faults, 0)
        checked = check(found.cells(), self._mapping, kind)
        events = Events.from_frame(checked.events) if len(checked.events) else NO_EVENTS
        records = checked.events["record"].to_numpy()
        return Decoded(events, records, checked.faults, sum(checked.ignored.values()))

    def _plain(self, messages: list[Any], failed: dict[int, str], kind: int) -> Decoded:
        """Give the events of the messages that are plainly right, with their places."""
        size = len(messages)

        def column(name: str, dtype: type) -> Array:
            return np.fromiter(map(attrgetter(name), messages), dtype, size)

        kinds = self._kinds(list(map(attrgetter("type"), messages)), kind)
        times = _milliseconds(list(map(attrgetter("ts"), messages)))
        right = (kinds >= 0) & (kinds <= BUY) & (times >= EARLIEST) & (times <= _EXACT)
        numbers = {"ts": times, "kind": kinds, "labelled": column("labelled", bool)}
        ids = list(chain.from_iterable(map(attrgetter(*TEXTS), messages)))
        if len(buys := np.flatnonzero(kinds == BUY)):
            numbers["labelled"][buys] = True
            for name in ("price", "quantity"):
                numbers[name] = np.where(kinds == BUY, column(name, float), 0)
            for place in (buys * len(TEXTS) + TEXTS.index("category")).tolist():
                ids[place] = ""
        text = _joined(ids)
        if np.count_nonzero(np.frombuffer(text, np.uint8)) < len(text) - len(ids):
            for place in [place for place, each in enumerate(ids) if "\0" in str(each)]:
                ids[place], right[place // len(TEXTS)] = "", False
            text = _joined(ids)
        events, places = Events.of(text, size, TEXTS, **numbers), np.arange(size + len(failed))
        if failed:
            places = np.delete(places, list(failed))
        if not right.all():
            events, places = events[right], places[right]
        return Decoded(events, places, [], 0)

    def _kinds(self, types: list[Any], kind: int) -> Array:
        """Give each type's kind: -1 for another event's, and over BUY if the rules must judge."""
        if types.count(None) == len(types):
            return np.full(len(types), kind, np.int8)
        names = as_cells(types, "type")
        kinds: dict[str | None, int] = {None: kind}
        for name in filter(None, set(names)):
            if not name.startswith(WRONG_TYPE):
                kinds[name] = -1 if (told := self._mapping.kind(name)) is None else told
        return np.fromiter(map(kinds.get, names, repeat(BUY + 1)), np.int8, len(names))


def _filled(column: list[Any] | None, default: Any, size: int) -> list[Any]:
    if column is None:
        return [default] * size
    return [default if each is None else each for each in column] if None in column else column


def _joined(ids: list[Any]) -> bytes:
    try:
        return "\0".join([*ids, ""]).encode()
    except TypeError:
        return "\0".join([*map(str, ids), ""]).encode()


def _milliseconds(times: list[Any]) -> Array:
    if set(map(type, times)) == {int}:
        return from_epoch(np.array(times))
    try:
        seconds = np.fromiter(map(timedelta.total_seconds, map(sub, times, repeat(_EPOCH))), float)
    except TypeError:  # Some are numbers, or have no offset.
        numbers = np.array([each if type(each) is int else -1 for each in times])
        aware = [_EPOCH if type(t) is int else t.replace(tzinfo=t.tzinfo or UTC) for t in times]
        return np.where(numbers < 0, _milliseconds(aware), from_epoch(numbers))
    return np.asarray(np.rint(seconds * 1e6).astype(np.int64) // 1000)
