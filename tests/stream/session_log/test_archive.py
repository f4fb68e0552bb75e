import asyncio
import itertools

from tests.stream.topics import write
from willbuy.stream.kafka.clients import admin
from willbuy.stream.kafka.publisher import Publisher
from willbuy.stream.session_log.archive import archive
from willbuy.stream.session_log.manifest import ensure_stream
from willbuy.stream.session_log.positions import Position, open_positions


def test_a_stuck_partition_beside_busy_ones_does_not_hold_up_the_archive(settings):
    write(settings, "clicks", [b"never read"], partition=1)

    async def run():
        manifest = (await ensure_stream(settings)).manifest
        async with (
            admin(settings) as client,
            Publisher(settings, {}) as publisher,
            open_positions(settings, manifest, client) as positions,
        ):
            archiving = asyncio.create_task(asyncio.to_thread(archive, settings))
            for offset in itertools.takewhile(lambda _: not archiving.done(), range(600)):
                await positions.write(publisher, {0: Position(offset)})
                await asyncio.sleep(0.05)
            assert archiving.done() and archiving.result() is None

    asyncio.run(run())
