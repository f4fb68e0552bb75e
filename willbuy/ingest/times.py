"""Times as people and programs write them.

A kernel reads epoch numbers and ISO 8601, since a call to polars costs more than a topic's small
batch may take. Polars reads the rest.
"""

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array, kernel
from willbuy.ingest.cells import CELL, TEXT, Cells, bytes_array, joined_texts, span_of
from willbuy.ingest.inlining import inlined
from willbuy.schemas.events import EARLIEST, LATEST

UNREADABLE = -1

_DATE = r"^([0-9]{1,4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,4})[T ,_]+"
YEAR_LAST = r"^[0-9]{1,2}[-/.][0-9]{1,2}[-/.]([0-9]{2}|[0-9]{4})[T ,_]+[0-9]{1,2}:"
_TIDYING = (  # to one spelling: 2024-03-01 11:00:00.25PM+0100
    (_DATE, "$1-$2-$3 "),
    (r"( [0-9]{1,2}:[0-9]{2})($|[^:0-9])", "$1:00$2"),
    (r"(:[0-9]{2}),", "$1."),
    (r"\s*([AP]M)?\s*(?:Z|UTC|GMT)?\s*([+-][0-9:]+)?(?: UTC)?$", "$1$2"),
    (r"( [^+-]+)$", "$1+00"),
)
_CLOCKS = ("%H:%M:%S%.f%#z", "%I:%M:%S%.f%p%#z")
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DASH, _PLUS, _COLON, _POINT, _COMMA, _SPACE, _T, _Z, _U, _C = b"-+:., TZUC"


def parse_times(texts: pl.Series, date_order: str) -> pl.Series:
    """Give epoch milliseconds, or null. A time with no offset is in UTC."""
    text, bounds = joined_texts(texts)
    cells = np.zeros((len(texts), 1), CELL)
    cells["start"][:, 0], cells["size"][:, 0], cells["form"] = bounds[:-1], np.diff(bounds), TEXT
    return pl.Series(read_times(bytes_array(text), cells, 0, date_order)).replace(UNREADABLE, None)


def read_times(text: Array, cells: Cells, column: int, date_order: str) -> Array:
    """Give a column's epoch milliseconds: 0 for no value, or else UNREADABLE."""
    times = np.zeros(len(cells), np.int64)
    if _read_usual(text, cells, column, times):
        rows = np.flatnonzero(times == UNREADABLE)
        spans, whole = cells[rows, column][["start", "size"]].tolist(), text.data
        texts = [str(whole[at : at + min(size, 64)], "utf-8", "replace") for at, size in spans]
        if ":" in "".join(texts):
            times[rows] = _spelled(pl.Series(texts), date_order).fill_null(UNREADABLE).to_numpy()
    return times


def needs_date_order(texts: pl.Series) -> pl.Series:
    return texts.str.contains(YEAR_LAST)


def evident_date_order(texts: pl.Series) -> str:
    """Tell day from month by which of them goes over 12; `auto` if neither or both do."""
    fits = {order: _spelled(texts, order).is_not_null() for order in ("dmy", "mdy")}
    readable = fits["dmy"] | fits["mdy"]
    orders = [order for order, fit in fits.items() if (fit == readable).all()]
    return orders[0] if len(orders) == 1 else "auto"


def _spelled(texts: pl.Series, date_order: str) -> pl.Series:
    texts = texts.str.strip_chars().str.to_uppercase()
    is_year_last = needs_date_order(texts)
    for pattern, replacement in _TIDYING:
        texts = texts.str.replace(pattern, replacement)
    day_and_month = {"dmy": "%d-%m", "mdy": "%m-%d"}.get(date_order)
    dates = {"%Y-%m-%d": ~is_year_last}
    if day_and_month:
        dates |= {f"{day_and_month}-{year}": is_year_last for year in ("%Y", "%y")}
    times = pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
    for date, fits in dates.items():
        for clock in _CLOCKS:
            if len(unread := (fits & times.is_null()).arg_true()):
                read = texts.gather(unread).str.to_datetime(
                    f"{date} {clock}", time_unit="ms", strict=False
                )
                read = read.to_physical()
                times = times.scatter(unread, read.set(~read.is_between(EARLIEST, LATEST), None))
    return times


@kernel
def _read_usual(text: Array, cells: Cells, column: int, times: Array) -> int:
    """Count the values that are neither epoch numbers nor ISO 8601."""
    unread = 0
    for row in range(len(cells)):
        cell = cells[row, column]
        if cell.form >= TEXT:
            start, stop = span_of(cell)
            is_iso = cell.size >= 19 and text[start + 4] == _DASH
            time = _iso(text, start, stop) if is_iso else _epoch(text, start, stop)
            times[row] = time if EARLIEST <= time <= LATEST else UNREADABLE
            unread += times[row] == UNREADABLE
    return unread


@inlined
def _epoch(text: Array, start: int, stop: int) -> int:
    """Size tells seconds, milliseconds, microseconds and nanoseconds apart."""
    whole, at = _digits(text, start, min(stop, start + 19))
    thousandths, at = _fraction(text, at, stop)
    if at < stop:
        return UNREADABLE
    if whole < 10**11:
        return whole * 1000 + thousandths if whole > 0 else UNREADABLE
    return whole if whole < 10**14 else whole // 1000 if whole < 10**17 else whole // 10**6


@inlined
def _iso(text: Array, start: int, stop: int) -> int:
    year, at = _digits(text, start, start + 4)
    month, day = _two_digits(text, start + 5), _two_digits(text, start + 8)
    hour, minute = _two_digits(text, start + 11), _two_digits(text, start + 14)
    second = _two_digits(text, start + 17)
    is_sound = at == start + 4 and 1 <= month <= 12 and hour < 24 and minute < 60 and second <= 60
    is_sound &= text[start + 7] == _DASH and text[start + 10] in (_T, _SPACE)
    if not (is_sound and text[start + 13] == _COLON and text[start + 16] == _COLON):
        return UNREADABLE
    is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + (is_leap and month == 2):
        return UNREADABLE
    leap_days = (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400 - 477  # since 1970
    days = (year - 1970) * 365 + leap_days + _DAYS_BEFORE[month - 1] + (is_leap and month > 2)

    thousandths, at = _fraction(text, start + 19, stop)
    zone = stop - at
    if zone in (3, 5, 6) and text[at] in (_PLUS, _DASH) and (zone < 6 or text[at + 3] == _COLON):
        hours, minutes = _two_digits(text, at + 1), _two_digits(text, stop - 2) if zone > 3 else 0
        if hours > 23 or minutes > 59:
            return UNREADABLE
        minute -= (hours * 60 + minutes) * (1 if text[at] == _PLUS else -1)
    elif zone == 4:
        if not (
            text[at] == _SPACE and text[at + 1] == _U and text[at + 2] == _T and text[at + 3] == _C
        ):
            return UNREADABLE
    elif zone > 1 or (zone and text[at] != _Z):
        return UNREADABLE
    return int(((((days + day - 1) * 24 + hour) * 60 + minute) * 60 + second) * 1000 + thousandths)


@inlined
def _fraction(text: Array, at: int, stop: int) -> tuple[int, int]:
    """Read the thousandths of a second, if there are any, and go behind all their digits."""
    if at + 1 >= stop or text[at] not in (_POINT, _COMMA):
        return 0, at
    thousandths, end = _digits(text, at + 1, min(stop, at + 4))
    for _ in range(end, at + 4):
        thousandths *= 10
    return thousandths, _digits(text, end, stop)[1]


@inlined
def _digits(text: Array, at: int, stop: int) -> tuple[int, int]:
    number = 0
    while at < stop and 48 <= text[np.uint64(at)] <= 57:
        number, at = number * 10 + text[np.uint64(at)] - 48, at + 1
    return number, at


@inlined
def _two_digits(text: Array, start: int) -> int:
    """Give 100 if they are not digits."""
    number, at = _digits(text, start, start + 2)
    return number if at == start + 2 else 100
