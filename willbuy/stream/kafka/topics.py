"""Find and create topics."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import admin, retrying

_MAX_COPIES = 3  # Kafka's own default is one copy, however many brokers there are.
_READY_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Topic:
    """How to create a topic that is missing."""

    partitions: int
    config: Mapping[str, str] = field(default_factory=dict)


async def ensure_topics(settings: Settings, wanted: Mapping[str, Topic]) -> dict[str, int]:
    """Create the topics that are missing, and give every topic's real partition count."""
    async with admin(settings) as client:
        existing = await partition_counts(client)
        if missing := {name: topic for name, topic in wanted.items() if name not in existing}:
            await _create(client, missing)
        for _ in range(_READY_SECONDS * 20):
            if wanted.keys() <= existing.keys():
                return {name: existing[name] for name in wanted}
            await asyncio.sleep(0.05)
            existing = await partition_counts(client)
    raise WillbuyError(
        f"Kafka does not show {', '.join(wanted.keys() - existing.keys())} to this user. "
        "Check its rights, and that the topics are not being deleted."
    )


async def partition_counts(client: AIOKafkaAdminClient) -> dict[str, int]:
    """List every topic. Asking for one by name would make some clusters create it."""
    topics = await retrying(client.describe_topics)
    return {each["topic"]: len(each["partitions"]) for each in topics if each["partitions"]}


async def _create(client: AIOKafkaAdminClient, topics: Mapping[str, Topic]) -> None:
    copies = min(len((await retrying(client.describe_cluster))["brokers"]), _MAX_COPIES)
    requests = [
        NewTopic(name, topic.partitions, copies, topic_configs=dict(topic.config))
        for name, topic in topics.items()
    ]
    response = await retrying(lambda: client.create_topics(requests))
    refused = {
        name: message or errors.for_code(code).__name__
        for name, code, message in response.topic_errors
        if code not in (errors.NoError.errno, errors.TopicAlreadyExistsError.errno)
    }
    if refused:
        needed = "".join(f"\n  {_arguments(name, topics[name])}" for name in sorted(refused))
        raise WillbuyError(
            f"Kafka refused to create topics ({next(iter(refused.values())).rstrip('.')}). "
            f"Have them created, each with `kafka-topics.sh --create` and:{needed}"
        )


def _arguments(name: str, topic: Topic) -> str:
    config = "".join(f" --config {key}={value}" for key, value in topic.config.items())
    return f"--topic {name} --partitions {topic.partitions}{config}"
