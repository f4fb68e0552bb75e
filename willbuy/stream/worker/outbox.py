"""All that a worker writes to Kafka. Every call returns once the brokers have acknowledged it."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from willbuy.schemas.messages import Prediction, Reject, Score
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.publisher import Publisher
from willbuy.stream.monitoring.activity import Activity
from willbuy.stream.session_log.manifest import LOG_TOPIC
from willbuy.stream.worker.rejects import shortened

_FIRST_PARTITION = np.zeros(1, int)


@dataclass(frozen=True, slots=True)
class Outbox:
    settings: Settings
    publisher: Publisher
    activity: Activity

    @property
    def block_room(self) -> int:
        return self.publisher.room(self.settings.topic(LOG_TOPIC))

    async def append(self, block: bytes) -> int:
        """Add a block to the session log, and give its offset."""
        topic = self.settings.topic(LOG_TOPIC)
        return await self.publisher.send(topic, [b""], [block], _FIRST_PARTITION)

    async def publish(self, name: str, messages: Sequence[Prediction | Score]) -> None:
        await self._send(name, [message.session.encode() for message in messages], messages)

    async def reject(self, rejects: list[Reject]) -> None:
        room = self.publisher.room(self.settings.topic("rejects"))
        keys = [reject.reason.encode() for reject in rejects]
        await self._send("rejects", keys, [shortened(reject, room) for reject in rejects])
        self.activity.rejects.update(reject.reason for reject in rejects)

    async def _send(self, name: str, keys: list[bytes], messages: Sequence[object]) -> None:
        if messages:
            values = list(map(msgspec.json.encode, messages))
            await self.publisher.send(self.settings.topic(name), keys, values)
