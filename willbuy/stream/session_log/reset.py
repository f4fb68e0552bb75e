"""End a stream, so that the next worker begins a new one on the same topics."""

import asyncio

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage.checkpoints import snapshot_path
from willbuy.stream.kafka.clients import admin, retrying
from willbuy.stream.kafka.topics import partition_counts
from willbuy.stream.session_log.archive import archive_all
from willbuy.stream.session_log.manifest import (
    GROUP,
    INTERNAL_TOPICS,
    LOG_TOPIC,
    holds_records,
    read_manifest,
)

_LEAVING_SECONDS = 8  # A killed worker stays in the group for a session timeout.


def reset(settings: Settings, *, discard: bool) -> int | None:
    """Archive the stream and delete its internal topics. Count its visits, if it exists."""
    asyncio.run(_check_no_workers(settings))
    visits = 0
    if not discard:
        try:
            asyncio.run(_check_log_is_readable(settings))
            visits = archive_all(settings)
        except WillbuyError as error:
            raise WillbuyError(
                f"The stream's visits cannot be kept, so a reset needs --discard. {error}"
            ) from None
    return visits if asyncio.run(_delete(settings)) else None


async def _check_no_workers(settings: Settings) -> None:
    async with admin(settings) as client:
        for _ in range(_LEAVING_SECONDS * 2):
            if not await retrying(lambda: _has_members(client, settings.topic(GROUP))):
                return
            await asyncio.sleep(0.5)
    raise WillbuyError("Workers are running on this stream. Stop them first.")


async def _has_members(client: AIOKafkaAdminClient, name: str) -> bool:
    [response] = await client.describe_consumer_groups([name])
    [group] = response.to_object()["groups"]
    if group["error_code"] not in (0, errors.GroupIdNotFound.errno):
        raise errors.for_code(group["error_code"])()
    return bool(group["members"])


async def _check_log_is_readable(settings: Settings) -> None:
    async with admin(settings) as client:
        if await holds_records(client, settings.topic(LOG_TOPIC)) and not await read_manifest(
            settings
        ):
            raise WillbuyError("The record that says what the session log holds is gone.")


async def _delete(settings: Settings) -> bool:
    manifest = await read_manifest(settings)
    async with admin(settings) as client:
        existing = await partition_counts(client)
        names = [name for name in map(settings.topic, INTERNAL_TOPICS) if name in existing]
        for name in names:
            await retrying(lambda: client.delete_topics([name]))  # noqa: B023
            for _ in range(100):
                if name not in await partition_counts(client):
                    break
                await asyncio.sleep(0.1)
            else:
                raise WillbuyError(f"Kafka does not let this user delete {name}. Have it deleted.")
    if manifest:
        snapshot_path(settings, manifest.id).unlink(missing_ok=True)
    return bool(names)
