"""Say what was refused, and why."""

import base64

import msgspec
from aiokafka import TopicPartition

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.open_sessions import MAX_OPEN_EVENTS
from willbuy.engine.sessions.timeline import Block
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.messages import Reject
from willbuy.schemas.times import format_instant
from willbuy.stream.kafka.clients import Record

DETAILS = {
    "future": "It is dated over 5 minutes ahead of the worker's clock.",
    "late": "Its time plus the timeout is behind the stream's time.",
    "too_many_clicks": f"Its session has {MAX_OPEN_EVENTS:,} open events already.",
}

_KEPT_BYTES = 100_000  # Escaped, this still fits in a Kafka record.
_TYPES = {CLICK: "click", CART: "cart", BUY: "buy"}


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


def of_events(
    block: Block, places: Array, reason: str, sources: list[TopicPartition]
) -> list[Reject]:
    """Refuse events that were decoded already. Their records are written out anew."""
    frame = block.events[places].to_frame().select("session", "ts", "item", "kind")
    origins = zip(block.sources()[places].tolist(), block.offsets[places].tolist(), strict=True)
    found = []
    for (session, ts, item, kind), (source, offset) in zip(frame.rows(), origins, strict=True):
        event = {"session": session, "ts": format_instant(ts), "item": item, "type": _TYPES[kind]}
        topic, partition = sources[source]
        value = msgspec.json.encode(event).decode()
        found.append(Reject(topic, partition, offset, reason, DETAILS[reason], session, value))
    return found
