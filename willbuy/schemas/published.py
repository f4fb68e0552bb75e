"""JSON Schemas of all messages, for producers and consumers in any language."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from willbuy.schemas.events import EARLIEST, MAX_ID_BYTES
from willbuy.schemas.messages import Prediction, Reject, Score

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES, pattern=r"^[^\u0000]*$")] | int
_Time = Annotated[datetime, Meta(tz=True)] | Annotated[int, Meta(ge=EARLIEST)]


class Click(msgspec.Struct):
    """A visitor looked at an item or put it in the cart. `ts` is ISO 8601 or epoch milliseconds."""

    session: _Id
    ts: _Time
    item: _Id
    category: _Id | None = None
    user: _Id | None = None
    type: Literal["click", "cart"] = "click"
    labelled: bool = True


class Buy(msgspec.Struct):
    """A visitor bought an item. On a topic that also carries clicks, `type` must be given."""

    session: _Id
    ts: _Time
    item: _Id
    price: float | None = None
    quantity: float | None = None
    user: _Id | None = None
    type: Literal["buy"] = "buy"


MESSAGES = {
    "clicks": Click,
    "buys": Buy,
    "predictions": Prediction,
    "scores": Score,
    "rejects": Reject,
}


def json_schema(topic: str) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = msgspec.json.encode(dialect | msgspec.json.schema(MESSAGES[topic]))
    return msgspec.json.format(schema).decode() + "\n"
