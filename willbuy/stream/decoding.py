"""Kafka values to events: willbuy's own messages directly, all others by the rules for files."""

from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from willbuy.engine.events import NO_EVENTS, TEXTS, Events
from willbuy.engine.kernel import Array
from willbuy.schemas.events import BUY, CLICK, EARLIEST, MAX_ID_BYTES
from willbuy.schemas.mapping import USUAL_FIELDS, Mapping
from willbuy.schemas.settings import Settings
from willbuy.storage.logs.cells import check
from willbuy.storage.logs.records import parse_each, split_records

_SLICE_BYTES = 2**22  # Parsed JSON can take 30 times its size.
_EXACT = 7 * 10**12  # Until the year 2191, a float of seconds holds every microsecond.

_Text = Annotated[str, Meta(max_length=MAX_ID_BYTES // 4)]  # A character takes up to 4 bytes.
_Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES // 4)] | _Whole
_Amount = Annotated[float, Meta(ge=-1e30, le=1e30)]


class _Own(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """What is plainly right. Anything else is for `check` to judge."""

    session: _Id
    ts: Annotated[datetime, Meta(tz=True)] | Annotated[int, Meta(ge=EARLIEST, le=_EXACT)]
    item: _Id
    category: _Text | _Whole = ""
    user: _Text | _Whole = ""
    type: Literal["click", "cart", "buy"] | None = None
    labelled: bool = True
    price: _Amount = 0.0
    quantity: _Amount = 0.0


_parse_own = msgspec.json.Decoder(_Own).decode


@dataclass(frozen=True, slots=True)
class Decoded:
    events: Events
    records: Array  # for each event the place of its value, ascending
    rejects: list[tuple[int, str, str]]  # a value's place, a short cause and a sentence
    ignored: int  # values of other event types


class Decoder:
    """What a value gives never depends on the others in its batch."""

    def __init__(self, settings: Settings) -> None:
        self._mapping = Mapping.of(settings)
        self._one_topic = settings.topic("clicks") == settings.topic("buys")
        # Settings can give one of our names another role, as --session-field user does.
        own = {role: names.split()[0] for role, names in USUAL_FIELDS.items()}
        self._reads_own = self._mapping.columns(own.values()) == own

    def decode(self, values: list[bytes | None], topic: Literal["clicks", "buys"]) -> Decoded:
        kind = BUY if topic == "buys" and not self._one_topic else CLICK
        # A topic in a shop's own shape would pay for a failed attempt on every value.
        if self._reads_own and parse_each(_parse_own, values[:4])[0]:
            events, records = self._decode_own(values, kind)
        else:
            events, records = NO_EVENTS, np.empty(0, np.int64)
        parts = [Decoded(events, records, [], 0)]
        if len(records) == len(values):
            return parts[0]
        others = np.delete(np.arange(len(values)), records)
        sizes = np.cumsum([len(values[place] or b"") for place in others.tolist()])
        for places in np.split(others, np.flatnonzero(np.diff(sizes // _SLICE_BYTES)) + 1):
            parts.append(self._decode_any(values, places.tolist(), kind))
        records = np.concatenate([part.records for part in parts])
        order = np.argsort(records, kind="stable")
        return Decoded(
            Events.concat([part.events for part in parts])[order],
            records[order],
            [reject for part in parts for reject in part.rejects],
            sum(part.ignored for part in parts),
        )

    def _decode_own(self, values: list[bytes | None], kind: int) -> tuple[Events, Array]:
        """Give the events of the values that are plainly right, and their places."""
        messages, failed = parse_each(_parse_own, values)
        size = len(messages)

        def column(name: str, dtype: type) -> Array:
            return np.fromiter(map(attrgetter(name), messages), dtype, size)

        types = list(map(attrgetter("type"), messages))
        known = {name: self._mapping.kinds.get(name, -1) for name in ("click", "cart", "buy")}
        kinds = np.fromiter(map({None: kind, **known}.__getitem__, types), np.int8, size)
        times = _milliseconds(list(map(attrgetter("ts"), messages)))
        right = (kinds >= 0) & (times >= EARLIEST) & (times <= _EXACT)
        numbers = {"ts": times, "kind": kinds, "labelled": column("labelled", bool)}

        ids = list(chain.from_iterable(map(attrgetter(*TEXTS), messages)))
        if len(buys := np.flatnonzero(kinds == BUY)):
            numbers["labelled"][buys] = True
            numbers |= {
                n: np.where(kinds == BUY, column(n, float), 0) for n in ("price", "quantity")
            }
            for place in (buys * len(TEXTS) + TEXTS.index("category")).tolist():
                ids[place] = ""
        text = _joined(ids)
        if text.count(0) > len(ids):
            for place in [place for place, each in enumerate(ids) if "\0" in str(each)]:
                ids[place], right[place // len(TEXTS)] = "", False
            text = _joined(ids)
        events, records = Events.of(text, size, **numbers), np.arange(len(values))
        if failed:
            records = np.delete(records, list(failed))
        return (events, records) if right.all() else (events[right], records[right])

    def _decode_any(self, values: list[bytes | None], places: list[int], kind: int) -> Decoded:
        cells = split_records([values[place] for place in places], places, self._mapping)
        if not len(cells.rows):
            return Decoded(NO_EVENTS, np.empty(0, np.int64), cells.faults, 0)
        checked = check(cells, self._mapping, kind)
        return Decoded(
            Events.from_frame(checked.events),
            checked.events["record"].to_numpy(),
            checked.faults.rows(),
            sum(checked.ignored.values()),
        )


def _joined(ids: list[Any]) -> bytes:
    try:
        return "\0".join([*ids, ""]).encode()
    except TypeError:
        return "\0".join([*map(str, ids), ""]).encode()


def _milliseconds(times: list[Any]) -> Array:
    try:
        seconds = np.fromiter(map(datetime.timestamp, times), float, len(times))
    except TypeError:
        seconds = np.array([t / 1000 if type(t) is int else t.timestamp() for t in times])
    milliseconds: Array = np.rint(seconds * 1e6).astype(np.int64) // 1000
    return milliseconds
