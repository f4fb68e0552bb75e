"""JSON Schemas of all messages, for producers and consumers in any language."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from willbuy.schemas.events import (
    BUY,
    EARLIEST,
    FIELDS,
    IDENTIFY,
    KINDS,
    MAX_ID_BYTES,
    NOT_OF_BUYS,
    Kind,
)
from willbuy.schemas.messages import Prediction, Reject, Score

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES, pattern=r"^[^\u0000]*$")] | int
_Time = Annotated[datetime, Meta(tz=True)] | Annotated[int, Meta(ge=EARLIEST)]
_TYPES: dict[str, Any] = {
    "text": _Id,
    "time": _Time,
    "amount": float,
    "count": Annotated[int, Meta(ge=0)],
    "flag": bool,
}


def _input(name: str, meaning: str, kinds: list[Kind], absent: set[str]) -> type:
    """Declare the messages of an input topic. The first kind is that of one with no type."""
    fields: list[Any] = []
    for field in FIELDS:
        about = Meta(description=f"{field.meaning[0].upper()}{field.meaning[1:]}.")
        if field.name == "ts":
            fields.append((field.name, Annotated[_Time, about]))
        elif field.type == "flag" and field.name not in absent:
            fields.append((field.name, Annotated[bool, about], True))
        elif field.name not in absent:
            fields.append((field.name, Annotated[_TYPES[field.type] | None, about], None))
    fields.append(("type", Literal[tuple(kind.name for kind in kinds)], kinds[0].name))
    return msgspec.defstruct(name, fields, kw_only=True, namespace={"__doc__": meaning})


Click = _input(
    "Click",
    "Anything that a visitor did but buy. Times are ISO 8601 or epoch milliseconds.",
    [kind for kind in KINDS if kind.code != BUY],
    set(),
)
Buy = _input(
    "Buy",
    "A visitor bought an item. On a topic that also carries clicks, `type` must be given.",
    [KINDS[BUY]],
    set(NOT_OF_BUYS),
)


def _has(name: str) -> dict[str, Any]:
    return {"required": [name], "properties": {name: {"not": {"type": "null"}}}}


def _is(*kinds: Kind) -> dict[str, Any]:
    return {"required": ["type"], "properties": {"type": {"enum": [kind.name for kind in kinds]}}}


_NEEDS = {
    "clicks": [
        _has("session"),
        {"anyOf": [_has("item"), _is(*(kind for kind in KINDS if not kind.needs_item))]},
        {"if": _is(KINDS[IDENTIFY]), "then": _has("user")},
    ],
    "buys": [_has("item"), {"anyOf": [_has("session"), _has("user")]}],
}

MESSAGES = {
    "clicks": Click,
    "buys": Buy,
    "predictions": Prediction,
    "scores": Score,
    "rejects": Reject,
}


def json_schema(topic: str) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    needs = {"allOf": _NEEDS[topic]} if topic in _NEEDS else {}
    schema = msgspec.json.encode(dialect | msgspec.json.schema(MESSAGES[topic]) | needs)
    return msgspec.json.format(schema).decode() + "\n"
