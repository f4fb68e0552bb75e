"""Say what was refused, and why."""

import base64

import msgspec
from aiokafka import TopicPartition

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.blocks import Block
from willbuy.engine.sessions.open_sessions import MAX_OPEN_EVENTS
from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.events import KINDS
from willbuy.schemas.messages import Reject
from willbuy.schemas.times import format_instant
from willbuy.stream.kafka.clients import Record

_KEPT_BYTES = 100_000


def of_record(source: TopicPartition, record: Record, reason: str, detail: str) -> Reject:
    key = None if record.key is None else record.key[:1000].decode(errors="backslashreplace")
    reject = Reject(source.topic, source.partition, record.offset, reason, detail, key, None)
    if record.value is not None:
        value, reject.truncated = record.value[:_KEPT_BYTES], len(record.value) > _KEPT_BYTES
        try:
            reject.value = value.decode()
        except UnicodeDecodeError:
            reject.value_base64 = base64.b64encode(value).decode()
    return reject


def of_bots(block: Block, places: Array, watermark: Watermark) -> list[Reject]:
    """Refuse events whose session has too many. They were decoded, so they are written anew."""
    frame = block.events[places].to_frame().select("session", "ts", "item", "kind")
    origins = zip(block.sources()[places].tolist(), block.offsets[places].tolist(), strict=True)
    found, why = (
        [],
        ("too_many_clicks", f"Its session has {MAX_OPEN_EVENTS:,} open events already."),
    )
    for (session, ts, item, kind), (number, offset) in zip(frame.rows(), origins, strict=True):
        event = {
            "session": session,
            "ts": format_instant(ts),
            "item": item,
            "type": KINDS[kind].name,
        }
        source, value = watermark.sources[number], msgspec.json.encode(event).decode()
        found.append(Reject(source.topic, source.partition, offset, *why, session, value))
    return found


def shortened(reject: Reject, room: int) -> Reject:
    """Cut the record that a reject holds, so that the reject fits in `room` bytes as JSON."""
    size = room // 32 * 4  # JSON may write a character in 6 bytes, and Base64 comes in fours.
    for name in ("value", "value_base64"):
        if len(text := getattr(reject, name) or "") > size:
            reject = msgspec.structs.replace(reject, **{name: text[:size]}, truncated=True)
    return reject
