import asyncio

import numpy as np

from willbuy.engine.sessions.timeline import checksum_of
from willbuy.stream.kafka.clients import admin
from willbuy.stream.kafka.publisher import Publisher
from willbuy.stream.session_log.manifest import LOG_TOPIC, ensure_stream
from willbuy.stream.session_log.positions import Position, open_positions
from willbuy.stream.session_log.reader import log_reader


def test_positions_in_a_log_that_kafka_no_longer_has_give_way_to_earlier_ones(settings):
    sound = Position(1, 10, checksum_of(b"first"))

    async def run():
        manifest = (await ensure_stream(settings)).manifest
        async with admin(settings) as client, Publisher(settings, {}) as publisher:
            blocks = [b"first", b"second"]
            await publisher.send(settings.topic(LOG_TOPIC), blocks, blocks, np.zeros(2, int))
            async with open_positions(settings, manifest, client) as before:
                await before.write(publisher, {0: sound, 1: sound})
                await before.write(publisher, {0: Position(2, 20, 7), 1: Position(9, 90, 7)})
            async with (
                open_positions(settings, manifest, client) as after,
                log_reader(settings, client) as log,
            ):
                return await after.read_checked(log)

    assert asyncio.run(run()) == [sound, sound, Position(), Position()]
