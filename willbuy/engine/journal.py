"""How a piece of state says what changed in it, so that a checkpoint costs no more than that."""

from collections.abc import Iterable
from dataclasses import dataclass

import cramjam
import msgspec
import numpy as np

from willbuy.engine.kernel import Array


@dataclass(frozen=True, slots=True)
class Change:
    """Entries to append to a journal or, if `whole`, to replace it with.

    They are packed as they are read, once, by any thread: the state may have moved on by then.
    """

    whole: bool
    entries: Iterable[bytes]


def pack(**arrays: Array) -> bytes:
    """Write named arrays as one compressed entry."""
    raw = {name: np.ascontiguousarray(array).view(np.uint8).data for name, array in arrays.items()}
    return bytes(cramjam.lz4.compress_block(msgspec.msgpack.encode(raw)))


def unpack(entry: bytes) -> dict[str, bytearray]:
    """Read an entry's arrays as writable buffers, for `np.frombuffer`."""
    raw = memoryview(cramjam.lz4.decompress_block(entry))
    return msgspec.msgpack.decode(raw, type=dict[str, bytearray])
