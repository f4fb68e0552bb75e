"""What an event is, whether it comes from a file or from a topic."""

from typing import Final

CLICK: Final = 0
CART: Final = 1
BUY: Final = 2

MAX_ID_BYTES: Final = 512
"""The longest session, item, category or user. None may hold a NUL character."""

MAX_RECORD_BYTES: Final = 2**20
"""The longest Kafka record, or line of a file."""

MAX_NESTING: Final = 32
"""How deep a JSON record's objects and arrays may lie within each other."""

MAX_ORDER_ITEMS: Final = 1000
"""The longest array of items in one record."""

EARLIEST: Final = 631_152_000_000
"""1990 begins. An earlier time is a placeholder, or a number that is no time."""

LATEST: Final = 253_370_764_800_000
"""The year 9999 begins, so that a visit's end can still be written in ISO 8601."""

MAX_AHEAD: Final = 300_000
"""How far ahead of the machine's clock an event may be dated, in milliseconds."""
