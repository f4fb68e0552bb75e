"""All that a worker writes to Kafka. Every call returns once the brokers have acknowledged it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from aiokafka import AIOKafkaProducer

from willbuy.schemas.messages import Prediction, Reject, Score
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.sending import batches_of, partitions_of, send_all
from willbuy.stream.monitoring.activity import Activity
from willbuy.stream.session_log.manifest import LOG


@dataclass(frozen=True, slots=True)
class Outbox:
    settings: Settings
    producer: AIOKafkaProducer
    partitions: dict[str, int]
    activity: Activity

    async def append(self, block: bytes) -> int:
        """Add a block to the session log, and give its offset."""
        batch = self.producer.create_batch()
        batch.append(key=None, value=block, timestamp=None)
        sent = await self.producer.send_batch(batch, self.settings.topic(LOG), partition=0)
        offset: int = (await asyncio.shield(sent)).offset
        return offset

    async def publish(self, name: str, messages: Sequence[Prediction | Score]) -> None:
        await self._send(name, [message.session.encode() for message in messages], messages)

    async def reject(self, rejects: list[Reject]) -> None:
        await self._send("rejects", [reject.reason.encode() for reject in rejects], rejects)
        self.activity.rejects.update(reject.reason for reject in rejects)

    async def _send(self, name: str, keys: list[bytes], messages: Sequence[object]) -> None:
        if messages:
            topic, values = self.settings.topic(name), list(map(msgspec.json.encode, messages))
            partitions = partitions_of(keys, self.partitions[topic])
            batches = batches_of(self.producer, topic, keys, values, partitions)
            await send_all(self.producer, batches)
