import asyncio

from willbuy.engine.journal import Change
from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.settings import Settings
from willbuy.storage.checkpoints import Checkpoint, Head, Store
from willbuy.stream.session_log.positions import Position
from willbuy.stream.worker.checkpoint_writer import CheckpointWriter


def test_a_checkpoint_waits_for_every_shard_and_is_then_written_once(tmp_path):
    store = Store(Settings(home=str(tmp_path)))
    checkpoints, change = CheckpointWriter(store, tmp_path / "snapshot"), Change(False, [b"entry"])

    async def run():
        checkpoints.hold(
            Checkpoint(Head(stream="s", offset=5, watermark=Watermark(1, [])), (change, change))
        )
        await checkpoints.release([Position(5), Position(4)], leads=False)
        assert store.saved() is None
        await asyncio.gather(*(checkpoints.release([Position(5)], leads=False) for _ in range(2)))

    asyncio.run(run())
    assert list(store.saved().journal(0)) == [b"entry"]
