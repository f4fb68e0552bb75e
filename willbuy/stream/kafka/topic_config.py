"""Read the settings of topics, and mend those on which willbuy's own topics depend."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from willbuy.schemas.errors import WillbuyError
from willbuy.stream.kafka.clients import retrying

logger = logging.getLogger(__name__)

_SET_ON_THE_TOPIC = 1  # Kafka's DYNAMIC_TOPIC_CONFIG


@dataclass(frozen=True, slots=True)
class TopicConfig:
    values: dict[str, str]
    own: dict[str, str]  # those that do not come from the cluster's defaults


async def topic_configs(
    client: AIOKafkaAdminClient, names: Iterable[str]
) -> dict[str, TopicConfig]:
    """Give the settings of those topics that this user may describe."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    [response] = await retrying(partial(client.describe_configs, resources))
    return {
        name: TopicConfig(
            {entry[0]: entry[1] for entry in entries},
            {entry[0]: entry[1] for entry in entries if entry[3] == _SET_ON_THE_TOPIC},
        )
        for error, _, _, name, entries in response.resources
        if not error
    }


async def require(
    client: AIOKafkaAdminClient, name: str, config: TopicConfig, needed: Mapping[str, str]
) -> None:
    """Give a topic the needed settings, or say how to."""
    wrong = {key: value for key, value in needed.items() if config.values.get(key, value) != value}
    if not wrong:
        return
    settings = ",".join(f"{key}={value}" for key, value in wrong.items())
    resource = ConfigResource(ConfigResourceType.TOPIC, name, config.own | wrong)
    [response] = await retrying(partial(client.alter_configs, [resource]))
    if any(error for error, *_ in response.resources):
        raise WillbuyError(
            f"With its settings, topic {name} would lose what willbuy keeps in it. Have this run: "
            f"kafka-configs.sh --alter --topic {name} --add-config {settings}"
        )
    logger.warning("Topic %s would have lost what willbuy keeps in it: set %s.", name, settings)
