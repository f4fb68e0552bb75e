"""The settings that say how to read a shop's events."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from willbuy.schemas.errors import WillbuyError


def means(description: str, **limits: Any) -> Meta:
    return Meta(description=description, **limits)


class InputSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    carts: Annotated[bool, means("Use cart events; they are ignored otherwise.")] = True

    # Each takes names separated by commas; empty for the usual ones (mapping.py).
    session_field: Annotated[str, means("The column or dotted path of the session id.")] = ""
    time_field: Annotated[str, means("The column or dotted path of the time.")] = ""
    item_field: Annotated[str, means("The column or dotted path of the item id.")] = ""
    type_field: Annotated[str, means("The column or dotted path of the event type.")] = ""
    category_field: Annotated[str, means("The column or dotted path of the category.")] = ""
    user_field: Annotated[str, means("The column or dotted path of the user id.")] = ""
    price_field: Annotated[str, means("The column or dotted path of a buy's price.")] = ""
    quantity_field: Annotated[str, means("The column or dotted path of a buy's quantity.")] = ""
    items_field: Annotated[str, means("The dotted path of an order's array of items.")] = ""
    click_types: Annotated[str, means("The event types that are clicks, like view,look.")] = ""
    cart_types: Annotated[str, means("The event types that put an item in the cart.")] = ""
    buy_types: Annotated[str, means("The event types that are buys.")] = ""
    date_order: Annotated[Literal["auto", "dmy", "mdy"], means("How to read 01/02/2024.")] = "auto"
    encoding: Annotated[str, means("The encoding of log files, like cp1252 or utf-16.")] = "utf-8"

    def __post_init__(self) -> None:
        try:
            "text".encode(self.encoding)
        except (LookupError, ValueError):
            raise WillbuyError(f"{self.encoding!r} is not an encoding. Try cp1252.") from None
