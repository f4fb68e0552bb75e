"""64-bit keys for ids, and the hash tables that hold them.

Keys are stored in models and state, so their definition must never change. No key is 0.
A table is a record array with a `key` field and a power of two rows; 0 marks a free row.
"""

import numpy as np

from willbuy.engine.kernel import Array, kernel


@kernel
def mix(value: int) -> int:
    """Scramble 64 bits (the SplitMix64 finaliser)."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    key = np.int64(bits ^ (bits >> np.uint64(31)))
    return key if key else 1  # type: ignore[return-value]


@kernel
def key_of(text: Array, start: int) -> tuple[int, int]:
    """Give the key (FNV-1a, scrambled) of a NUL-terminated id, and where the next id starts."""
    bits = np.uint64(0xCBF29CE484222325)
    while text[start]:
        bits = (bits ^ np.uint64(text[start])) * np.uint64(0x100000001B3)
        start += 1
    return mix(np.int64(bits)), start + 1  # type: ignore[arg-type]


@kernel
def slot_of(table: Array, key: int) -> int:
    """Find the key's row, or the free row where it belongs. The table must not be full."""
    mask = len(table) - 1
    slot = key & mask
    while table[slot].key != key and table[slot].key != 0:
        slot = (slot + 1) & mask
    return slot


@kernel
def put(table: Array, rows: Array) -> None:
    """Write rows under their keys, passing over free ones."""
    for at in range(len(rows)):
        if rows[at].key:
            table[slot_of(table, rows[at].key)] = rows[at]
