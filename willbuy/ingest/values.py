"""Kernels that read the cells of one column as texts, amounts or flags."""

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import slot_of
from willbuy.ingest.cells import BOOLEAN, NESTED, NUMBER, TEXT, Cells, hash_of, span_of
from willbuy.ingest.inlining import inlined
from willbuy.schemas.events import MAX_ID_BYTES

# The forms of a cell that cannot be read. They follow those of cells.py.
WRONG_TYPE, TOO_LONG, HAS_NUL, ROUNDED, GARBLED, BAD_VALUE = range(BOOLEAN + 1, BOOLEAN + 7)

_MINUS, _PLUS, _POINT, _COMMA, _SPACE, _APOSTROPHE, _DOLLAR, _E = b"-+., '$e"
_SLASH, _COLON, _QUESTION_MARK, _HASH, _SEMICOLON = b"/:?#;"
_TRUE, _FALSE = (int.from_bytes(word) for word in (b"true", b"false"))
_DISTINCT = np.dtype([("key", "i8"), ("code", "i8")])
# For the letters of up to two bytes in UTF-8, such as Latin, Greek and Cyrillic ones.
_LOWER = np.array([ord(chr(code).lower()[0]) for code in range(0x800)])
_LOWER = np.where((_LOWER < 0x800) & (_LOWER >= 0x80), _LOWER, np.arange(0x800))


@kernel
def check_texts(text: Array, cells: Cells, column: int) -> None:
    """Mark the cells that cannot be kept as text."""
    for row in range(len(cells)):
        cell = cells[row, column]
        if cell.form < NESTED:
            continue
        start, stop = span_of(cell)
        if cell.size > MAX_ID_BYTES:
            cell.form = TOO_LONG
            continue
        lowest, highest = 255, 0
        for at in range(start + (cell.form == NUMBER and text[start] == _MINUS), stop):
            lowest, highest = min(lowest, text[np.uint64(at)]), max(highest, text[np.uint64(at)])
        if cell.form != TEXT and (cell.form != NUMBER or lowest < 48 or highest > 57):
            cell.form = WRONG_TYPE
        elif not lowest:
            cell.form = HAS_NUL
        elif highest > 127 and not _is_utf8(text, start, stop):
            cell.form = GARBLED
        elif lowest == _PLUS and cell.size > 4 and text[stop - 3] == _PLUS:  # as in 2.14E+18
            is_number = 48 <= text[start] <= 57 and text[stop - 4] | 32 == _E
            if is_number and (cell.size == 5 or text[start + 1] in (_POINT, _COMMA)):
                cell.form = ROUNDED


@kernel
def cut_to_paths(text: Array, cells: Cells, column: int) -> None:
    """Keep a URL's path alone: its query and fragment may hold personal data."""
    for row in range(len(cells)):
        cell = cells[row, column]
        if cell.form != TEXT:
            continue
        start, end = span_of(cell)
        stop = start
        while stop < end and text[np.uint64(stop)] not in (_QUESTION_MARK, _HASH, _SEMICOLON):
            stop += 1
        at = start
        while at < stop and text[at] != _SLASH:
            at += 1
        if start < at < stop - 1 and text[at - 1] == _COLON and text[at + 1] == _SLASH:
            start = at + 2
            while start < stop and text[start] != _SLASH:
                start += 1
            if start == stop:  # The home page, written without its slash.
                start, stop = at, at + 1
        cell.start, cell.size = start, stop - start


@inlined
def copy_text(text: Array, start: int, size: int, lower: bool, to: Array, at: int) -> int:
    """Copy sound UTF-8 to `at`, and give its end."""
    for byte in range(size):
        to[np.uint64(at + byte)] = text[np.uint64(start + byte)]
    for byte in range(at, at + size * lower):
        if 65 <= to[np.uint64(byte)] <= 90:
            to[byte] += 32
        elif to[np.uint64(byte)] >> 5 == 6:
            code = _LOWER[(to[byte] & 0x1F) << 6 | to[byte + 1] & 0x3F]
            to[byte], to[byte + 1] = 0xC0 | code >> 6, 0x80 | code & 0x3F
    return at + size


@kernel
def read_amounts(text: Array, cells: Cells, column: int, low: float, high: float) -> Array:
    amounts = np.zeros(len(cells))
    for row in range(len(cells)):
        cell = cells[row, column]
        if cell.form >= NESTED:
            amount = _amount(text, *span_of(cell))
            if low <= amount <= high:
                amounts[row] = amount
            else:
                cell.form = BAD_VALUE
    return amounts


@kernel
def read_flags(text: Array, cells: Cells, column: int) -> Array:
    flags = np.ones(len(cells), np.bool_)
    for row in range(len(cells)):
        cell, word = cells[row, column], 0
        if cell.form >= NESTED:
            for at in range(cell.start, cell.start + min(cell.size, 6)):
                word = word << 8 | text[at] | 32
            flags[row] = word != _FALSE
            if word not in (_TRUE, _FALSE):
                cell.form = WRONG_TYPE
    return flags


@kernel
def distinct_texts(text: Array, cells: Cells, column: int) -> tuple[Array, Array]:
    """Number the distinct values. Give each row's number or -1, and the first row of each value."""
    codes, firsts, count = np.full(len(cells), -1), np.empty(len(cells), np.int64), 0
    size = 2
    while size < 2 * len(cells):
        size *= 2
    table = np.zeros(size, _DISTINCT)
    for row in range(len(cells)):
        cell = cells[row, column]
        if TEXT <= cell.form <= NUMBER:
            key = hash_of(text, *span_of(cell))
            entry = table[slot_of(table, key)]
            if not entry.key:
                entry.key, entry.code, firsts[count] = key, count, row
                count += 1
            codes[row] = entry.code
    return codes, firsts[:count]


@inlined
def _amount(text: Array, at: int, stop: int) -> float:
    """Read 1234.5, and also 1234,5 or 1.234,50 € or USD 1,234.50. Give NaN for anything else."""
    number, sign, exponent, digits, capitals = 0.0, 1.0, 0, 0, 0
    mark, after_mark, lead, points, commas, is_over = 0, 0, 0.0, 0, 0, False
    while at < stop:
        byte, at = text[at], at + 1
        if 48 <= byte <= 57 and not is_over:
            number, digits, after_mark = number * 10 + (byte - 48), digits + 1, after_mark + 1
        elif byte in (_POINT, _COMMA) and not is_over:
            if mark and not 2 <= after_mark <= 3:  # as in a date
                return np.nan
            mark, after_mark, lead = byte, 0, lead if mark else number
            points, commas = points + (byte == _POINT), commas + (byte == _COMMA)
        elif byte in (_MINUS, _PLUS) and not digits:
            sign = -1.0 if byte == _MINUS else 1.0
        elif byte | 32 == _E and digits and 0 < stop - at < 5 and text[at] <= 57:
            for place in range(at + (text[at] in (_MINUS, _PLUS)), stop):
                if not 48 <= text[place] <= 57:
                    return np.nan
                exponent = exponent * 10 + text[place] - 48
            exponent, at = -exponent if text[at] == _MINUS else exponent, stop
        elif 65 <= byte <= 90 or byte == _DOLLAR:
            capitals, is_over = capitals + (byte != _DOLLAR), digits > 0
        elif byte < 128 and byte not in (_SPACE, _APOSTROPHE):
            return np.nan
    if not digits or capitals not in (0, 3):
        return np.nan
    groups = points > 1 if mark == _POINT else not points and after_mark == 3 and 0 < lead < 1000
    if groups and after_mark != 3:
        return np.nan
    exponent -= after_mark if mark and not groups else 0
    return sign * (number * 10.0**exponent if exponent >= 0 else number / 10.0**-exponent)


@inlined
def _is_utf8(text: Array, at: int, stop: int) -> bool:
    while at < stop:
        byte = text[at]
        more = (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0)
        if 0x80 <= byte < 0xC2 or byte > 0xF4 or at + more >= stop:
            return False
        code = byte & 0x3F >> more
        for place in range(at + 1, at + more + 1):
            if text[place] >> 6 != 2:
                return False
            code = code << 6 | text[place] & 0x3F
        if (more == 2 and (code < 0x800 or code >> 11 == 0x1B)) or (
            more == 3 and not 0x10000 <= code <= 0x10FFFF
        ):
            return False
        at += more + 1
    return True
