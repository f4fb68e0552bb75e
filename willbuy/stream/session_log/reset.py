"""End a stream, so that the next worker begins a new one on the same topics."""

import asyncio

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage.checkpoints import snapshot_path
from willbuy.stream.kafka.clients import admin
from willbuy.stream.kafka.topics import partition_counts
from willbuy.stream.session_log.manifest import GROUP, LOG, MANIFEST_TOPIC, read_manifest

_LEAVING_SECONDS = 8  # A killed worker stays in the group for a session timeout.


async def check_no_workers(settings: Settings) -> None:
    async with admin(settings) as client:
        for _ in range(_LEAVING_SECONDS * 2):
            [response] = await client.describe_consumer_groups([settings.topic(GROUP)])
            if not any(group["members"] for group in response.to_object()["groups"]):
                return
            await asyncio.sleep(0.5)
    raise WillbuyError("Workers are running on this stream. Stop them first.")


async def reset(settings: Settings) -> bool:
    """Delete the stream's internal topics, and tell whether there were any."""
    manifest = await read_manifest(settings)
    async with admin(settings) as client:
        # The log first: without the manifest, a worker would take an old log for its own.
        names = [settings.topic(LOG), settings.topic(MANIFEST_TOPIC)]
        names = [name for name in names if name in await partition_counts(client)]
        for name in names:
            await client.delete_topics([name])
            for _ in range(100):
                if name not in await partition_counts(client):
                    break
                await asyncio.sleep(0.1)
            else:
                raise WillbuyError(f"Kafka does not let this user delete {name}. Have it deleted.")
    if manifest:
        snapshot_path(settings, manifest.id).unlink(missing_ok=True)
    return bool(names)
