"""Ask Kafka about the input topics, and know whether it answers."""

import asyncio
import logging
import time

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from willbuy.stream.kafka.topic_state import TopicState, topic_states

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 4


class InputWatch:
    def __init__(self, client: AIOKafkaAdminClient, topics: list[str]) -> None:
        self._admin, self.topics = client, topics
        self.states: dict[str, TopicState] = {}  # the latest answer
        self.failure: str | None = None  # why the latest question got none
        self._answered_at = time.monotonic()

    @property
    def unreachable_seconds(self) -> float:
        return time.monotonic() - self._answered_at if self.failure else 0.0

    @property
    def is_complete(self) -> bool:
        """Tell whether every input partition exists and can be reached."""
        states = [self.states.get(topic) for topic in self.topics]
        return not self.failure and all(each and None not in each.partitions for each in states)

    async def look(self) -> dict[str, TopicState] | None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                self.states = await topic_states(self._admin, self.topics)
        except (KafkaError, TimeoutError) as error:
            if not self.failure:
                logger.warning("Kafka does not answer (%r). Waiting for it.", error)
            self.failure = repr(error)
            return None
        if self.failure:
            logger.info("Kafka answers again.")
        self.failure, self._answered_at = None, time.monotonic()
        return self.states
