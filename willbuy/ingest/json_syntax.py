"""Kernels that pass over or read one JSON token. The text ends in a NUL, which stops them all.

A place that is given back is -1 if the token is broken.
"""

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.ingest.cells import BOOLEAN, NUMBER
from willbuy.ingest.inlining import inlined

QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _LETTER_E, _LETTER_U = b'"\\-+.09eu'

_IS_SPACE = np.array([byte in b" \t\n\r" for byte in range(256)])
_ENDS_RUN = np.array([byte < 32 or byte in b'"\\' for byte in range(256)])
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array(["0123456789abcdef".find(chr(byte).lower()) for byte in range(256)])
# Python writes the last three, though they are no JSON.
_WORDS = np.array([b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity"], "S10")
_WORD_BYTES = _WORDS.view(np.uint8).reshape(len(_WORDS), -1)


@inlined
def skip_space(text: Array, at: int) -> int:
    while _IS_SPACE[text[np.uint64(at)]]:
        at += 1
    return at


@inlined
def skip_string(text: Array, at: int) -> tuple[int, bool]:
    """Go from an opening quote to behind the closing one, and tell whether there are escapes."""
    is_escaped = False
    while True:
        at += 1
        while not _ENDS_RUN[text[np.uint64(at)]]:  # An unsigned index needs no check of its sign.
            at += 1
        if text[np.uint64(at)] == QUOTE:
            return at + 1, is_escaped
        if text[at] != _BACKSLASH:
            return -1, False
        is_escaped, at = True, at + 1
        if not _ESCAPED[text[at]] and (text[at] != _LETTER_U or _hex(text, at + 1) < 0):
            return -1, False


@inlined
def skip_literal(text: Array, at: int) -> tuple[int, int]:
    """Go behind a number or a word, and give its form."""
    first = at + (text[at] == _MINUS)
    stop = _skip_digits(text, first)
    if stop < 0:
        for word in range(len(_WORD_BYTES)):
            size = 0
            while _WORD_BYTES[word, size] and _WORD_BYTES[word, size] == text[at + size]:
                size += 1
            if not _WORD_BYTES[word, size]:
                return at + size, BOOLEAN if 1 <= word <= 2 else NUMBER
    if stop < 0 or (text[first] == _ZERO and stop > first + 1):
        return -1, NUMBER
    if text[stop] == _POINT:
        stop = _skip_digits(text, stop + 1)
    if stop > 0 and text[stop] | 32 == _LETTER_E:
        stop = _skip_digits(text, stop + 1 + (text[stop + 1] == _PLUS or text[stop + 1] == _MINUS))
    return stop, NUMBER


@inlined
def unescape(text: Array, at: int, stop: int, to: int) -> int:
    """Write the content of a sound string at `to`, and give its end. A lone surrogate is a NUL."""
    while at < stop:
        if text[at] != _BACKSLASH:
            text[to], at, to = text[at], at + 1, to + 1
        elif text[at + 1] != _LETTER_U:
            text[to], at, to = _ESCAPED[text[at + 1]], at + 2, to + 1
        else:
            code, at = _hex(text, at + 2), at + 6
            is_pair = code >> 10 == 0x36 and text[at] == _BACKSLASH and text[at + 1] == _LETTER_U
            low = _hex(text, at + 2) if is_pair else 0
            if low >> 10 == 0x37:
                code, at = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF), at + 6
            elif code >> 11 == 0x1B:
                code = 0
            more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            text[to] = (0xFF80 >> more & 0xFF) | code >> 6 * more if more else code
            for byte in range(1, more + 1):
                text[to + byte] = 0x80 | (code >> 6 * (more - byte) & 0x3F)
            to += more + 1
    return to


@inlined
def _skip_digits(text: Array, start: int) -> int:
    at = start
    while _ZERO <= text[np.uint64(at)] <= _NINE:
        at += 1
    return at if at > start else -1


@inlined
def _hex(text: Array, start: int) -> int:
    code = 0
    for at in range(start, start + 4):
        if _HEX[text[at]] < 0:
            return -1
        code = code * 16 + _HEX[text[at]]
    return code
