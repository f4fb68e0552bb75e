"""The rules that turn cells into events, whatever file, topic or frame they came from."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import TEXTS, Events
from willbuy.ingest import times, values
from willbuy.ingest.cells import (
    ABSENT,
    EMPTY,
    NESTED,
    NOT_A_NUMBER,
    NUMBER,
    TEXT,
    Cells,
    RawRows,
    RowError,
)
from willbuy.ingest.inlining import inlined
from willbuy.ingest.mapping import (
    COLUMN_OF,
    COLUMNS,
    ITEM,
    ITEMS,
    LABELS,
    SESSION,
    TIME,
    TYPE,
    USER,
    Mapping,
    flag_of,
)
from willbuy.ingest.values import BAD_VALUE, GARBLED, WRONG_TYPE
from willbuy.schemas.events import BUY, CLICK, IDENTIFY, KINDS, MAX_ID_BYTES, NOT_OF_BUYS

NO_TYPE, NO_ID, NO_ITEM, TOMBSTONE = "(no type)", "(no visitor id)", "(no item)", "(tombstone)"
HARMLESS = {
    NO_TYPE: "with no event type",
    NO_ID: "with no visitor id",
    NO_ITEM: "with no item",
    TOMBSTONE: "that are tombstones",
}
"""The causes for which a record is ignored and not bad. They are counted beside ignored types."""
OTHER_TYPES = "(other types)"
MAX_TYPES = 100

# What becomes of a row. A merged one gives no event, and another row of its record tells why.
# From _BAD on, the number also tells the column at fault.
_KEPT, _MERGED, _OTHER_TYPE, _NO_TYPE, _NO_ID, _NO_ITEM, _SWITCHED_OFF, _BAD = range(8)
_CAUSES = {_NO_TYPE: NO_TYPE, _NO_ID: NO_ID, _NO_ITEM: NO_ITEM}
_PAGE, _SOURCE, _MEDIUM = (COLUMN_OF[name] for name in ("page", "source", "medium"))
_RANGES = {"amount": (-3e38, 3e38), "count": (0.0, 2.0**31 - 1)}
_SEPARATOR = np.frombuffer(b" / ", np.uint8)
_ERRORS = {
    WRONG_TYPE: ("wrong_type", "The {field} cannot be {value}."),
    values.TOO_LONG: ("too_long", f"The {{field}} is longer than {MAX_ID_BYTES} bytes."),
    values.HAS_NUL: ("bad_id", "The {field} holds a NUL or half of a character."),
    values.ROUNDED: (
        "bad_id",
        "A spreadsheet has rounded the {field} to {value}. Export ids as text.",
    ),
    GARBLED: (
        "encoding",
        "The {field} is in another encoding. Set --encoding for files, for example to cp1252.",
    ),
    BAD_VALUE: (
        "bad_time",
        "{value} is not a date and time since 1990. Use ISO 8601 or epoch milliseconds.",
    ),
}
_AMBIGUOUS = (
    "ambiguous_date",
    "Day and month are ambiguous in {value}. Set --date-order to dmy or mdy.",
)
_MISSING = "missing_field", "The {field} is missing. If it has another name, set {flag}."


class Source(NamedTuple):
    """What a file or topic says about its records."""

    kind: int = CLICK  # of a record that has no type
    has_types: bool = False  # Then such a record is ignored, unless it is in willbuy's own shape.
    has_sessions: bool = True  # If not, the user stands in for the session.
    rejects_missing: bool = False  # whether to reject, not ignore, what has no field for id or item


@dataclass(frozen=True, slots=True)
class ValidatedRows:
    events: Events
    records: Array  # each event's record
    is_further_item: Array  # by event
    types: list[str]  # the distinct event types
    type_codes: Array  # each event's place in those, or -1
    errors: list[RowError]  # one for each bad record, in order
    ignored: Counter[str] = field(default_factory=Counter)  # by event type or harmless cause
    incomplete: Counter[tuple[int, str]] = field(default_factory=Counter)  # by kind and cause
    emptied: Counter[str] = field(default_factory=Counter)  # values, by field

    def count_types(self) -> Counter[tuple[str, int]]:
        """Count the events by their type, which may be empty, and their kind."""
        counts = np.bincount((self.type_codes + 1) * len(KINDS) + self.events.rows["kind"])
        names, pairs = (
            ["", *self.types],
            (divmod(at, len(KINDS)) for at in counts.nonzero()[0].tolist()),
        )
        return Counter(
            {(names[at], kind): int(counts[at * len(KINDS) + kind]) for at, kind in pairs}
        )


class _Rules(NamedTuple):
    """What the kernels need of the mapping and of the tables of fields and kinds."""

    own_ranks: Array  # by column
    only_in_own_shape: Array  # by column
    is_essential: Array  # by column: whether a bad value costs the record
    is_dropped: Array  # by kind and column: whether that kind does not keep the field
    needs_item: Array  # by kind
    is_off: Array  # by kind: whether the settings pass over it, even if a file's name tells it


class Validator:
    def __init__(self, mapping: Mapping) -> None:
        self.mapping = mapping
        columns = range(len(COLUMNS))
        is_dropped = np.array([[f.of_item and not k.needs_item for f in COLUMNS] for k in KINDS])
        is_dropped[BUY, [COLUMN_OF[name] for name in NOT_OF_BUYS]] = True
        self._rules = _Rules(
            np.array([mapping.own_rank(column) for column in columns]),
            np.array([column in mapping.only_in_own_shape for column in columns]),
            np.array([column <= TYPE or COLUMNS[column].type == "flag" for column in columns]),
            is_dropped,
            np.array([kind.needs_item for kind in KINDS]),
            np.array([kind.code in mapping.unused_kinds for kind in KINDS]),
        )

    def validate(self, rows: RawRows, source: Source, date_order: str) -> ValidatedRows:
        """Keep the records that are right in every row. This uses up the cells."""
        text, cells, size = rows.text, rows.cells, len(rows.cells)
        # 1. Tell each row's kind, and clear the cells that it does not need.
        values.check_texts(text, cells, TYPE)
        codes, firsts = values.distinct_texts(text, cells, TYPE)
        types = [rows.text_of(row, TYPE) for row in firsts.tolist()]
        told = [self.mapping.kind(name, own) for name in types for own in (False, True)]
        kinds_of = np.array([-1 if kind is None else kind for kind in told], np.int64)
        kinds, fates = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        is_own, is_used = np.zeros(size, bool), np.zeros(len(COLUMNS), bool)
        _classify(cells, codes, kinds_of, source, self._rules, kinds, fates, is_own, is_used)

        # 2. Read the values. One that cannot be read is marked in its cell.
        used = {column for column, flag in enumerate(is_used.tolist()) if flag} - {TYPE, ITEMS}
        numbers = {}
        for column in sorted(used | {TIME}):
            if (read := _read_column(text, cells, column, date_order)) is not None:
                numbers[COLUMNS[column].name] = read

        # 3. Judge the rows, and gather the events.
        emptied = np.zeros(len(COLUMNS), np.int64)
        further, rules = rows.is_further_item, self._rules
        _judge(cells, rows.records, further, kinds, is_own, source, rules, fates, emptied)
        kept = np.flatnonzero(fates == _KEPT)
        names = [name for name in TEXTS if COLUMN_OF[name] in used | {SESSION}]
        columns = np.array([COLUMN_OF[name] for name in names])
        joined = _join_texts(text, cells, kept, columns, _PAGE, _SOURCE, _MEDIUM).tobytes()
        numbers = {name: each[kept] for name, each in (numbers | {"kind": kinds}).items()}
        events = Events.of(joined, len(kept), names, **numbers)
        result = ValidatedRows(
            events, rows.records[kept], further[kept], types, codes[kept], list(rows.errors)
        )
        if rows.tombstones:
            result.ignored[TOMBSTONE] = rows.tombstones
        if emptied.any():
            result.emptied.update({LABELS[at]: int(emptied[at]) for at in np.flatnonzero(emptied)})
        if len(kept) < size:
            _count_left_out(rows, fates, kinds, codes, types, result)
            bad = np.flatnonzero(fates >= _BAD).tolist()
            result.errors.extend(
                _error(rows, row, int(fates[row]) - _BAD, date_order) for row in bad
            )
            result.errors.sort()
        return result


def add_bounded(total: Counter[str], more: Counter[str]) -> None:
    """Add counts by event type. A field of ids that is taken for the type must not fill memory."""
    for name, count in more.most_common():
        has_room = name in total or len(total) < MAX_TYPES or name in HARMLESS
        total[name if has_room else OTHER_TYPES] += count


def _read_column(text: Array, cells: Cells, column: int, date_order: str) -> Array | None:
    """Give a column's numbers, or check its texts."""
    field_type = COLUMNS[column].type
    if field_type == "flag":
        return values.read_flags(text, cells, column)
    if field_type in _RANGES:
        return values.read_amounts(text, cells, column, *_RANGES[field_type])
    if field_type == "time":
        read = times.read_times(text, cells, column, date_order)
        if (is_unread := read == times.UNREADABLE).any():
            cells["form"][is_unread, column], read[is_unread] = BAD_VALUE, 0
        return read
    if column == _PAGE:
        values.cut_to_paths(text, cells, column)
    values.check_texts(text, cells, column)
    return None


def _count_left_out(
    rows: RawRows, fates: Array, kinds: Array, codes: Array, types: list[str], to: ValidatedRows
) -> None:
    counts = np.bincount(codes[fates == _OTHER_TYPE], minlength=len(types)).tolist()
    ignored = Counter[str]()
    for name, count in zip(types, counts, strict=True):
        ignored[name[:60]] += count
    for fate, cause in _CAUSES.items():
        for kind, count in enumerate(np.bincount(kinds[fates == fate]).tolist()):
            ignored[cause] += count
            if count and fate != _NO_TYPE:
                to.incomplete[kind, cause] = count
    for kind, count in enumerate(np.bincount(kinds[fates == _SWITCHED_OFF]).tolist()):
        ignored[KINDS[kind].name] += count
    add_bounded(to.ignored, +ignored)


def _error(rows: RawRows, row: int, column: int, date_order: str) -> RowError:
    form, value = int(rows.cells[row, column]["form"]), rows.text_of(row, column)[:40]
    cause, detail = _ERRORS.get(WRONG_TYPE if form == NESTED else form, _MISSING)
    if form == BAD_VALUE and date_order == "auto" and re.match(times.YEAR_LAST, value):
        cause, detail = _AMBIGUOUS
    shown = {"{": "an object", "[": "an array"}.get(value, repr(value))
    detail = detail.format(field=LABELS[column], value=shown, flag=flag_of(column))
    return RowError(int(rows.records[row]), cause, detail)


@kernel
def _classify(
    cells: Cells,
    codes: Array,
    kinds_of: Array,
    source: Source,
    rules: _Rules,
    kinds: Array,
    fates: Array,
    is_own: Array,
    is_used: Array,
) -> None:
    """Write each row's kind, or why it has none. Clear the cells that it does not keep."""
    own_ranks, is_dropped = rules.own_ranks, rules.is_dropped
    only_in_own_shape, is_off = rules.only_in_own_shape, rules.is_off
    for row in range(len(cells)):
        own = cells[row, TIME].form != ABSENT
        for column in (SESSION, TIME, ITEM, TYPE):
            own &= cells[row, column].form == ABSENT or cells[row, column].rank == own_ranks[column]
        if not own:
            for column in range(cells.shape[1]):
                if only_in_own_shape[column] and cells[row, column].rank == own_ranks[column]:
                    cells[row, column].form = ABSENT

        kind, form = source.kind, cells[row, TYPE].form
        if form >= WRONG_TYPE:
            fates[row] = _BAD + TYPE
        elif form >= TEXT:
            kind = kinds_of[2 * codes[row] + own]
            fates[row] = _OTHER_TYPE if kind < 0 else _KEPT
        elif not own and (source.has_types or (form != ABSENT and kind == CLICK)):
            fates[row] = _NO_TYPE
        elif is_off[kind]:
            fates[row] = _SWITCHED_OFF
        kinds[row], is_own[row] = max(kind, 0), own

        if not source.has_sessions and kind != BUY:
            cells[row, SESSION] = cells[row, USER]
        for column in range(cells.shape[1]):
            if column != TYPE and (fates[row] != _KEPT or is_dropped[kinds[row], column]):
                cells[row, column].form = ABSENT
            is_used[column] |= cells[row, column].form > EMPTY


@kernel
def _judge(
    cells: Cells,
    records: Array,
    is_further_item: Array,
    kinds: Array,
    is_own: Array,
    source: Source,
    rules: _Rules,
    fates: Array,
    emptied: Array,
) -> None:
    """Write each row's fate, so that a record counts once. Count the values that are emptied."""
    first = 0  # the first row of this record
    for row in range(len(cells)):
        if records[row] != records[first]:
            first = row
        fate = fates[row]
        if fate == _KEPT:
            fate = _fate_of(cells, row, kinds[row], is_own[row], source, rules)
        if row > first and fates[first] >= _BAD:
            fate = _MERGED
        elif row > first and fate >= _BAD:  # An order stands or falls with all of its items.
            cells[first, fate - _BAD] = cells[row, fate - _BAD]
            for other in range(first, row):
                fates[other] = _MERGED
            fates[first], fate = fate, _MERGED
        elif is_further_item[row] and fate != _NO_ITEM:
            fate = _KEPT if fate == _KEPT and rules.needs_item[kinds[row]] else _MERGED
        fates[row] = fate

    for row in range(len(cells)):
        if fates[row] == _KEPT:
            for column in range(cells.shape[1]):
                form = cells[row, column].form
                if form >= WRONG_TYPE or form == NOT_A_NUMBER:
                    emptied[column] += not rules.is_essential[column] and column != ITEMS


@inlined
def _fate_of(cells: Cells, row: int, kind: int, is_own: bool, source: Source, rules: _Rules) -> int:
    has_user = TEXT <= cells[row, USER].form <= NUMBER
    if cells[row, SESSION].form < NESTED and not (kind == BUY and has_user):
        fate, missing = _NO_ID, SESSION
    elif kind == IDENTIFY and not has_user:
        fate, missing = _NO_ID, USER
    elif rules.needs_item[kind] and cells[row, ITEM].form < NESTED:
        fate, missing = _NO_ITEM, ITEM
    else:
        for column in range(cells.shape[1]):
            form = cells[row, column].form
            if form == GARBLED or (form >= WRONG_TYPE and rules.is_essential[column]):
                return _BAD + column
        return _KEPT if cells[row, TIME].form >= TEXT else _BAD + TIME
    has_field = cells[row, missing].form != ABSENT
    has_field |= missing == ITEM and cells[row, ITEMS].form != ABSENT
    return _BAD + missing if source.rejects_missing and (is_own or not has_field) else fate


@kernel
def _join_texts(
    text: Array, cells: Cells, rows: Array, columns: Array, page: int, source: int, medium: int
) -> Array:
    """Give the texts of the rows, each ending in a NUL."""
    room = 0
    for row in rows:
        for column in columns:
            room += min(cells[row, column].size, MAX_ID_BYTES) + 1
        room += min(cells[row, medium].size, MAX_ID_BYTES) + len(_SEPARATOR)
    joined, at = np.empty(room, np.uint8), 0
    for row in rows:
        for column in columns:
            cell, more = cells[row, column], cells[row, medium]
            if TEXT <= cell.form <= NUMBER:
                at = values.copy_text(text, cell.start, cell.size, column == page, joined, at)
                fits = cell.size + len(_SEPARATOR) + more.size <= MAX_ID_BYTES
                if column == source and TEXT <= more.form <= NUMBER and fits:
                    for byte in _SEPARATOR:
                        joined[at], at = byte, at + 1
                    at = values.copy_text(text, more.start, more.size, False, joined, at)
            joined[at], at = 0, at + 1
    return joined[:at]
