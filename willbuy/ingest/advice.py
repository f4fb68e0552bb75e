"""Guesses at the settings that would read an input. Only `check` tries them, and says so."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from willbuy.ingest.mapping import COLUMNS, ITEM, LABELS, SESSION, TIME, flag_of, plain
from willbuy.ingest.report import Report, some
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK, UNCART
from willbuy.schemas.trackers import load_tracker

_FIELD_HINTS = {
    SESSION: "session|visit|client|cookie|device|distinct|anonym",
    TIME: "time|date|sent|tstamp",
    ITEM: "product|item|sku|article",
}
_TYPE_HINTS = {  # The first that fits counts.
    None: "refund|cancel|fail|list|promo|page|wish|start|begin|view.*cart|cart.*view",
    UNCART: "remove",
    CART: "cart|basket|bag",
    BUY: "buy|bought|purchas|order|paid|sale|transaction",
    CLICK: "view|click|detail|^pv$|^pdp",
}
_MAX_PATHS = 200


class SettingsNeeded(WillbuyError):
    """An input cannot be read as it is, and `guesses` has the settings that may help."""

    def __init__(self, message: str, guesses: dict[str, str]) -> None:
        super().__init__(message)
        self.guesses = guesses


def needs_tracker(name: str, tracker: str) -> SettingsNeeded:
    message = f"{name} looks like events of {load_tracker(tracker).title}. Set --tracker {tracker}."
    return SettingsNeeded(message, {"tracker": tracker})


def needs_fields(
    name: str, missing: list[int], paths: Sequence[str], report: Report
) -> SettingsNeeded:
    """Advise on the fields that a file lacks. The names that served in other files are kept."""
    flags, guesses = [], {}
    for column in missing:
        setting, flag = f"{LABELS[column]}_field", flag_of(column)
        if (given := report.mapping.given(setting)) and not report.seen[column].any():
            flag += f" (no record has {' or '.join(map(repr, given))})"
        if guess := guess_field(column, paths):
            taken = (each for label, each in report.all_taken() if label == LABELS[column])
            guesses[setting] = ",".join(dict.fromkeys([*taken, guess]))
            flag += f", perhaps to {guesses[setting]}"
        flags.append(flag)
    among = f" among {some([repr(path[:60]) for path in paths], 30)}" * bool(paths)
    fields = " or the ".join(LABELS[each] for each in missing)
    message = f"{name}: found no column for the {fields}{among}. Set {'; and '.join(flags)}."
    return SettingsNeeded(message, guesses)


def guess_field(column: int, paths: Sequence[str]) -> str | None:
    """Find a path that ends in one of the field's usual names, or else the one that hints at it."""
    ends = {plain(path.rpartition(".")[2]): path for path in reversed(paths)}
    for name in (COLUMNS[column].name, *COLUMNS[column].usual_names.split()):
        if plain(name) in ends:
            return ends[plain(name)]
    hinted = [path for end, path in ends.items() if re.search(_FIELD_HINTS[column], end)]
    return hinted[0] if len(hinted) == 1 else None


def guess_kinds(types: Iterable[str]) -> dict[int, list[str]]:
    kinds: dict[int, list[str]] = {}
    for name in types:
        kind = next((k for k, hint in _TYPE_HINTS.items() if re.search(hint, plain(name))), None)
        if kind is not None:
            kinds.setdefault(kind, []).append(name)
    return kinds


def paths_in(record: Any) -> list[str]:
    """List the dotted paths of a record's values, the shallow ones first.

    >>> paths_in({"order": {"id": 1}, "at": 2})
    ['at', 'order.id']
    """

    def walk(value: Any, path: list[str]) -> Iterator[list[str]]:
        if isinstance(value, str) and value.startswith(("{", "[{")):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = value[0]
        if isinstance(value, dict) and value and len(path) < 4:
            for key, inner in value.items():
                yield from walk(inner, [*path, key])
        elif path:
            yield path

    return [".".join(path) for path in sorted(walk(record, []), key=len)[:_MAX_PATHS]]
