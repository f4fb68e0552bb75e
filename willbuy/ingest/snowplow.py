"""Snowplow's enriched TSV, rewritten as the JSON that its own Analytics SDKs make of it."""

import functools
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import msgspec

from willbuy.schemas.events import MAX_RECORD_BYTES

_TABS = 130


class _Entity(msgspec.Struct):
    schema: str
    data: msgspec.Raw


class _Envelope(msgspec.Struct):
    data: list[_Entity] | _Entity


_parse_envelope = msgspec.json.Decoder(_Envelope).decode


def is_enriched(value: bytes) -> bool:
    return not value.startswith(b"{") and value.count(b"\t") == _TABS


def as_json(value: bytes, columns: Sequence[str]) -> bytes:
    """Rewrite an enriched event. Any other value is given back as it is."""
    if len(value) > MAX_RECORD_BYTES or not is_enriched(value):
        return value
    cells = value.decode(errors="replace").split("\t")
    event: dict[str, Any] = dict(compress(zip(columns, cells, strict=True), cells))
    for column in ("unstruct_event", "contexts", "derived_contexts"):
        if column in event:
            try:
                entities = _parse_envelope(event.pop(column)).data
            except (msgspec.DecodeError, RecursionError):
                continue  # This costs only the fields that it held, which are then missed.
            if isinstance(entities, _Entity):
                event[f"unstruct_event_{_name_of(entities.schema)}"] = entities.data
            else:
                for each in entities:
                    event.setdefault(f"contexts_{_name_of(each.schema)}", []).append(each.data)
    return msgspec.json.encode(event)


@functools.lru_cache(maxsize=256)
def _name_of(schema: str) -> str:
    """Give a schema's vendor, name and major version.

    >>> _name_of("iglu:com.acme/product/jsonschema/1-0-2")
    'com.acme_product_1'
    """
    match = re.match(r"iglu:([^/]+)/([^/]+)/[^/]+/([0-9]+)", schema)
    return "_".join(match.groups()) if match else ""
