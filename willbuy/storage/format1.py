"""Read the head of a checkpoint or a cursor that release 0.1 stored."""

from typing import Any

import msgspec


def head_fields(data: bytes) -> dict[str, Any]:
    """Give the fields of today's `Head`. The counts are left out: they lack the late buys."""
    old: dict[str, Any] = msgspec.json.decode(data)
    clock = old["clock"]
    sources = [
        source | {"topic": "", "partition": 0, "pending_watermark": source["pledge"]}
        for source in clock["sources"]
    ]
    return old | {"watermark": clock | {"sources": sources, "newest_click": clock["newest"]}}
