"""Send records in bulk, to the partitions that other producers would choose."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, repeat, takewhile
from typing import Any, NamedTuple

import numpy as np
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaTimeoutError
from aiokafka.producer.message_accumulator import BatchBuilder

from willbuy.engine.kernel import Array, kernel
from willbuy.schemas.times import wall_clock
from willbuy.stream.kafka.clients import patience


class Batch(NamedTuple):
    topic: str
    partition: int
    records: BatchBuilder


def batches_of(
    producer: AIOKafkaProducer,
    topic: str,
    keys: Sequence[bytes],
    values: Sequence[bytes],
    partitions: Array,
    timestamp: int | None = None,
) -> Iterator[Batch]:
    """Fill batches through their compiled builder: the Python around it takes twice its time."""
    for partition in np.flatnonzero(np.bincount(partitions)).tolist():
        rows = np.flatnonzero(partitions == partition).tolist()
        while rows:
            batch, now = producer.create_batch(), repeat(timestamp or wall_clock())
            records = map(keys.__getitem__, rows), map(values.__getitem__, rows)
            # It gives None when full. An empty batch takes a record of any size.
            appended = map(batch._builder.append, count(), now, *records, repeat([]))
            batch._relative_offset = size = len(list(takewhile(bool, appended)))
            rows = rows[size:]
            yield Batch(topic, partition, batch)


async def send_all(producer: AIOKafkaProducer, batches: Iterable[Batch]) -> int:
    """Send batches, in order within each partition, and wait until all are acknowledged.

    Give the offset at which the last one begins.
    """
    acks, offset = [], -1
    try:
        async with patience("writing"):
            for batch in batches:
                acks.append(await _enqueue(producer, batch))
            for ack in acks:
                offset = (await ack).offset
            return offset
    finally:
        for ack in acks:
            ack.cancel()  # After a failure, so that asyncio does not report each one again.


async def _enqueue(producer: AIOKafkaProducer, batch: Batch) -> Any:
    """Wait for room. aiokafka subtracts the whole wait at each wake-up, and so gives up early."""
    while True:
        with suppress(KafkaTimeoutError):
            return await producer.send_batch(batch.records, batch.topic, partition=batch.partition)


def partitions_of(keys: Sequence[bytes], partitions: int) -> Array:
    """Give the partition that Java's and aiokafka's producers choose for each key."""
    sizes = np.fromiter(map(len, keys), np.int64, len(keys))
    return _murmur2(np.frombuffer(b"".join(keys), np.uint8), sizes) % partitions


@kernel
def _murmur2(text: Array, sizes: Array) -> Array:
    """Hash keys that lie end to end, to 31 bits."""
    factor, word = 0x5BD1E995, 0xFFFFFFFF
    hashes, at = np.empty(len(sizes), np.int64), 0
    for index in range(len(sizes)):
        bits = 0x9747B28C ^ sizes[index]
        for left in range(sizes[index], 0, -4):
            piece = 0
            for byte in range(min(left, 4)):
                piece |= int(text[at]) << 8 * byte
                at += 1
            if left >= 4:
                piece = piece * factor & word
                bits = (bits * factor ^ (piece ^ piece >> 24) * factor) & word
            else:
                bits = (bits ^ piece) * factor & word
        bits = (bits ^ bits >> 13) * factor & word
        hashes[index] = (bits ^ bits >> 15) & 0x7FFFFFFF
    return hashes
