"""What an event is: its kinds, its fields and their limits, each declared once.

The settings, decoders, columns, stored formats and JSON Schemas follow from these two tables.
"""

from typing import Final, Literal, NamedTuple

# The codes are stored, so a new kind takes the next one.
CLICK, CART, BUY, UNCART, CHECKOUT, PAGE, IDENTIFY = range(7)


class Kind(NamedTuple):
    code: int
    name: str  # its `type` in willbuy's own messages
    meaning: str
    part: Literal["click", "buy", "context"]  # Only a "click" begins or extends a visit.
    needs_item: bool
    usual_types: str  # what shops also call it


KINDS: Final = (
    Kind(
        CLICK,
        "click",
        "a product view",
        "click",
        True,
        "view view_item product_view product_viewed",
    ),
    Kind(CART, "cart", "an addition to the cart", "click", True, "add_to_cart product_added"),
    Kind(BUY, "buy", "a bought item", "buy", True, "purchase transaction order order_completed"),
    Kind(
        UNCART,
        "uncart",
        "a removal from the cart",
        "context",
        True,
        "remove_from_cart product_removed",
    ),
    Kind(
        CHECKOUT,
        "checkout",
        "a step of the checkout",
        "context",
        False,
        "begin_checkout checkout_started",
    ),
    Kind(PAGE, "page", "any other page, or a search", "context", False, "page_view page_viewed"),
    Kind(IDENTIFY, "identify", "a link from a session id to a user", "context", False, "login"),
)

FieldType = Literal["text", "time", "amount", "count", "flag"]


class Field(NamedTuple):
    name: str  # in willbuy's own messages, and in stored data
    type: FieldType
    meaning: str
    usual_names: str = ""  # what shops also call it, best first
    of_item: bool = False  # Each line of an order has its own.


FIELDS: Final = (
    # GA4's session number comes after its visitor id, since two visitors can share one.
    Field(
        "session",
        "text",
        "the session id, or a lasting cookie or device id",
        "session_id user_session visit_id visitor_id visitor user_pseudo_id anonymous_id "
        "ga_session_id",
    ),
    Field(
        "ts",
        "time",
        "when it happened",
        "timestamp event_time event_timestamp datetime time occurred_at created_at date",
    ),
    Field("item", "text", "the product's id", "item_id product_id sku product", of_item=True),
    Field(
        "category",
        "text",
        "the product's category",
        "category_id item_category product_category category_code",
        of_item=True,
    ),
    Field("user", "text", "the customer's id", "user_id customer_id visitor_id user_pseudo_id"),
    Field("page", "text", "the page's path, without its query", "page_path page_url page_location"),
    Field("source", "text", "where the visitor came from, such as google / cpc", "utm_source"),
    Field("price", "amount", "the price of one unit", "item_price unit_price", of_item=True),
    Field("quantity", "amount", "how many units", "qty", of_item=True),
    Field("visit_number", "count", "which visit of this visitor it is, by the tracker's count"),
    Field("first_seen", "time", "when the tracker first saw this visitor"),
    Field("labelled", "flag", "false if the session's buys will not be sent"),
)
"""A text that is absent is empty, a number 0, and a flag true."""

NOT_OF_BUYS: Final = ("category", "labelled")

READ_ONLY_FIELDS: Final = (
    Field("type", "text", "the event type", "event_type event_name event action"),
    Field("medium", "text", "the source's medium, which is joined to it", "utm_medium"),
    Field("items", "text", "an array of items, or of events", "products line_items"),
)
"""What a record may also hold. These help to make events, and are no part of them."""

MAX_ID_BYTES: Final = 512
"""The longest text of any field. None may hold a NUL character."""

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
"""How far ahead of the machine's clock an event may be dated before it is corrected, in ms."""
