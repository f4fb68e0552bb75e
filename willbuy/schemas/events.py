"""What an event is, whether it comes from a file or from a topic."""

from typing import Final

CLICK: Final = 0
CART: Final = 1
BUY: Final = 2

MAX_ID_BYTES: Final = 512
"""The longest session, item, category or user. None may hold a NUL character."""
