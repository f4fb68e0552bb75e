"""A text file as blocks of whole lines."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import MAX_RECORD_BYTES

BLOCK = 2**22  # characters


def blocks_of(file: IO[str]) -> Iterator[tuple[int, str]]:
    """Give whole lines, with the number of the first. A block does not end inside quotes."""
    line = 1
    while text := file.read(BLOCK):
        parts = [text.removeprefix("\ufeff"), file.readline(MAX_RECORD_BYTES + 1)]
        quotes, room = sum(part.count('"') for part in parts), MAX_RECORD_BYTES
        while quotes % 2 and room > 0 and (more := file.readline(MAX_RECORD_BYTES + 1)):
            parts.append(more)
            quotes, room = quotes + more.count('"'), room - len(more)
        text = "".join(parts)
        text += "" if text.endswith("\n") else "\n"
        for at in range(0, len(text), MAX_RECORD_BYTES):  # A longer line crosses one of these.
            if text.find("\n", at) - text.rfind("\n", 0, at) > MAX_RECORD_BYTES + 1:
                line += text.count("\n", 0, at)
                raise WillbuyError(f"line {line} is longer than {MAX_RECORD_BYTES:,} characters.")
        if content := text.lstrip("\n") if not text.isspace() else "":
            yield line + len(text) - len(content), content
        line += text.count("\n")


def full_lines(content: bytes, separator: bytes = b" ") -> tuple[Array, list[bytes]]:
    """Give the places and the text of a block's lines, but make no object for a blank one."""
    text = np.frombuffer(content.replace(separator, b" "), np.uint8)
    bounds = np.flatnonzero(np.append(True, text == ord("\n")))
    places = np.flatnonzero(np.maximum.reduceat(text, bounds[:-1]) > ord(" "))
    spans = zip(bounds[places].tolist(), bounds[places + 1].tolist(), strict=True)
    return places, [content[start : stop - 1] for start, stop in spans]
