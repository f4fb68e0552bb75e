import asyncio
import itertools

from tests.stream.topics import write
from willbuy.stream.kafka.clients import consumer
from willbuy.stream.session_log.archive import archive
from willbuy.stream.session_log.manifest import GROUP, ensure_stream
from willbuy.stream.session_log.reader import Position, commit_note


def test_a_stuck_partition_beside_busy_ones_does_not_hold_up_the_archive(settings):
    write(settings, "clicks", [b"never read"], partition=1)

    async def run():
        manifest = (await ensure_stream(settings))[0]
        async with consumer(settings, group_id=settings.topic(GROUP)) as busy:
            busy.assign(manifest.sources[:1])
            archiving = asyncio.create_task(asyncio.to_thread(archive, settings))
            for offset in itertools.takewhile(lambda _: not archiving.done(), range(600)):
                note = commit_note(manifest, Position(offset))
                await busy.commit({manifest.sources[0]: (offset, note)})
                await asyncio.sleep(0.05)
            assert archiving.done() and archiving.result() is None

    asyncio.run(run())
