"""A producer that delivers in the end: it outlasts outages, and learns what the brokers accept."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Self

from aiokafka import AIOKafkaProducer, errors

from willbuy.engine.kernel import Array
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import HOUR, wall_clock
from willbuy.stream.kafka.clients import MAX_REQUEST_BYTES, Unavailable, is_retriable, producer
from willbuy.stream.kafka.sending import batches_of, partitions_of, send_all

logger = logging.getLogger(__name__)

MIN_RECORD_BYTES = 2**14
"""A topic's limit must let one event through, with the longest ids."""
_FRAMING_BYTES = 1024  # what a batch adds to its records, with room to spare
_BATCH_BYTES = 2**19
_TOO_LARGE = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError
# The broker has forgotten this producer, as after a restore. A new one starts afresh.
_FORGOTTEN = errors.OutOfOrderSequenceNumber, errors.UnknownProducerId, errors.ProducerClosed


class RecordTooLarge(WillbuyError):
    pass


class Publisher:
    """`limits` holds the `max.message.bytes` of the topics, where it is known."""

    def __init__(
        self, settings: Settings, limits: Mapping[str, int], clock: Callable[[], int] = wall_clock
    ) -> None:
        self._settings, self._limits, self._clock = settings, dict(limits), clock
        self.clock_ahead = 0  # how far this machine's clock has proved to be ahead of Kafka's
        self._producer: AIOKafkaProducer | None = None
        self._stack, self._lock = AsyncExitStack(), asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def room(self, topic: str) -> int:
        """Give the size of the largest record that a topic takes."""
        return min(self._limits.get(topic, MAX_REQUEST_BYTES), MAX_REQUEST_BYTES) - _FRAMING_BYTES

    async def send(
        self,
        topic: str,
        keys: Sequence[bytes],
        values: Sequence[bytes],
        partitions: Array | None = None,
    ) -> int:
        """Wait until the records are acknowledged. Give the offset at which the last batch begins.

        Without `partitions` they go by their keys. After a failure all of them are sent again,
        so some may arrive twice.
        """
        while True:
            async with self._lock:
                client = self._producer
            assert client
            now = self._clock() - self.clock_ahead
            try:
                chosen = partitions
                if chosen is None:
                    chosen = partitions_of(keys, len(await client.partitions_for(topic)))
                return await send_all(client, batches_of(client, topic, keys, values, chosen, now))
            except errors.KafkaError as error:
                async with self._lock:
                    if client is self._producer:
                        self._learn_from(error, topic)
                        await self._reconnect()
                if isinstance(error, _TOO_LARGE) and max(map(len, values)) > self.room(topic):
                    raise RecordTooLarge(
                        f"Topic {topic} refuses a record of {max(map(len, values)):,} bytes. Raise "
                        "its max.message.bytes, and start the worker again; nothing is lost."
                    ) from None

    def _learn_from(self, error: errors.KafkaError, topic: str) -> None:
        if isinstance(error, _TOO_LARGE) and self.room(topic) > MIN_RECORD_BYTES:
            self._limits[topic] = self.room(topic) // 2
        elif isinstance(error, errors.InvalidTimestampError) and self.clock_ahead < self._clock():
            if not self.clock_ahead:
                logger.warning("Kafka refuses this machine's time as too far ahead. Set its clock.")
            self.clock_ahead += max(HOUR, self.clock_ahead // 8)
        elif not (is_retriable(error) or isinstance(error, _FORGOTTEN)):
            raise WillbuyError(
                f"Kafka refused records for {topic} ({error!r}). Check the topic's settings and "
                "this user's rights, and start the worker again; nothing is lost."
            ) from None

    async def _reconnect(self) -> None:
        await self._stack.aclose()
        while True:
            try:
                return await self._connect()
            except Unavailable:  # Kafka is away. The worker's status says so meanwhile.
                await asyncio.sleep(0.5)

    async def _connect(self) -> None:
        size = min([_BATCH_BYTES, *map(self.room, self._limits)])
        opened = producer(self._settings, max_batch_size=size)
        self._producer = await self._stack.enter_async_context(opened)
