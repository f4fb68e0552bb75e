"""The commit protocol and the ownership of shards, on a session log that is held in memory."""

import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.sessions.test_timeline import block
from tests.shops import START, Event
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR, MINUTE
from willbuy.storage.home import Rules
from willbuy.storage.registry import Registry
from willbuy.stream.monitoring.activity import Activity
from willbuy.stream.session_log.cursor import timeline_of
from willbuy.stream.session_log.manifest import StreamManifest
from willbuy.stream.session_log.positions import Position
from willbuy.stream.worker.processor import LogProcessor, Phase
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.shards import shards_of
from willbuy.stream.worker.state import WorkerState

SHARDS, BLOCKS = 3, 8
MANIFEST = StreamManifest("stream", "home", Rules(HOUR, True), {"clicks": [0]})
SESSIONS = [[f"{number}/{each}" for each in range(6)] for number in range(BLOCKS)]
LOG = [
    block(0, 6 * number, [Event(name, START - 99 * DAY + number * 90 * MINUTE) for name in names])
    for number, names in enumerate(SESSIONS)
]
ENDED = sorted(name for names in SESSIONS[:-1] for name in names)


class Worker:
    """A log processor that starts from nothing, and publishes into a list."""

    def __init__(self, trained_shop, published):
        self.settings = Settings(home=str(trained_shop.home))
        self.published, self.fails, self.held = published, False, []
        self.activity, self.lag, self.end = Activity(), 0, 0
        self.processor = LogProcessor(self, self, self, self, self._recover, SHARDS)

    async def own(self, positions):
        async def read():
            return positions

        if self.processor.phase is Phase.JOINING and not self.processor.offset:
            await self.processor.recover(Registry(self.settings).load())
        await self.processor.take_over(read)

    async def apply(self, until):
        await self.processor.process(list(enumerate(LOG))[self.processor.offset : until])
        await self.processor.stand_down()

    async def _recover(self, version, _):
        served = ServedModel(self.settings, MANIFEST.id, version)
        return WorkerState(MANIFEST, served, timeline_of(MANIFEST, None))

    # What the processor asks of the log's reader, the intake, the outbox and the checkpoint writer.

    def seek(self, *_):
        pass

    follow = seek

    async def bounds(self):
        return SimpleNamespace(end=self.end)

    async def publish(self, topic, messages):
        if topic == "predictions":
            if messages and self.fails:
                raise ConnectionError
            self.published += [each.session for each in messages]

    async def forget(self, *_):
        pass

    reject = forget

    def wants(self, offset, **_):
        return offset > 0

    def hold(self, checkpoint):
        self.held.append(checkpoint.head.offset)


@given(st.integers(1, 9), st.integers(1, 9), st.data())
def test_each_shard_has_one_owner_however_many_partitions_the_clicks_have(shards, partitions, data):
    owners = data.draw(st.lists(st.integers(0, 2), min_size=partitions, max_size=partitions))
    assigned = [[at for at, each in enumerate(owners) if each == worker] for worker in range(3)]
    owned = [shard for each in assigned for shard in shards_of(each, partitions, shards)]
    assert sorted(owned) == list(range(shards))


@settings(max_examples=15)
@given(st.data())
def test_shards_that_change_hands_at_any_offsets_lose_and_repeat_nothing(trained_shop, data):
    async def run():
        workers, positions = [Worker(trained_shop, published) for _ in range(2)], {}
        for is_last in (False, False, True):
            owners = [data.draw(st.sampled_from(workers)) for _ in range(SHARDS)]
            for worker in workers:
                own = [shard for shard in range(SHARDS) if owners[shard] is worker]
                await worker.own({shard: positions.get(shard, Position()) for shard in own})
                await worker.apply(BLOCKS if is_last else data.draw(st.integers(0, BLOCKS)))
                positions |= worker.processor.shards.positions

    published = []
    asyncio.run(run())
    assert sorted(published) == ENDED


def test_a_position_and_a_checkpoint_never_pass_a_message_that_was_not_delivered(trained_shop):
    async def run():
        worker = Worker(trained_shop, published)
        await worker.own(dict.fromkeys(range(SHARDS), Position()))
        await worker.apply(3)
        await worker.own(worker.processor.shards.positions)
        worker.fails = True
        with pytest.raises(ConnectionError):
            await worker.apply(BLOCKS)
        worker.fails = False
        with pytest.raises(ConnectionError):  # Its state is past what it has failed to deliver.
            await worker.processor.stand_down()
        await worker.processor.last_checkpoint()
        positions = worker.processor.shards.positions
        assert {each.offset for each in positions.values()} == set(worker.held) == {3}

        successor = Worker(trained_shop, published)
        await successor.own(positions)
        await successor.apply(BLOCKS)

    published = []
    asyncio.run(run())
    assert sorted(published) == ENDED


def test_a_worker_is_ready_only_once_it_has_applied_what_others_appended(trained_shop):
    async def run():
        worker = Worker(trained_shop, [])
        worker.end = 2
        await worker.own({0: Position()})
        for offset, phase in enumerate([Phase.CATCHING_UP, Phase.READY]):
            await worker.processor.process([(offset, LOG[offset])])
            assert worker.processor.phase is phase

    asyncio.run(run())
