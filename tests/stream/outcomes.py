"""What a stream has published and counted, and what `predict` says that it should have."""

import asyncio
import json

import msgspec
import numpy as np
from aiokafka import TopicPartition

from tests.commands import until
from willbuy.engine.counts.tables import Counts
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.ingest.files.reader import read_log
from willbuy.offline.evaluation.predict import predict, predict_history
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.checkpoints import Store
from willbuy.storage.history import History
from willbuy.storage.registry import Registry
from willbuy.stream.kafka.clients import admin, consumer, read_until
from willbuy.stream.kafka.topics import partition_counts
from willbuy.stream.session_log.archive import archive
from willbuy.stream.session_log.cursor import saved_cursor
from willbuy.stream.session_log.manifest import read_manifest


def published(settings, name="predictions"):
    """Give every message of a topic, repeats included."""

    async def read():
        topic = settings.topic(name)
        async with admin(settings) as client, consumer(settings, fetch_max_wait_ms=20) as reader:
            count = (await partition_counts(client)).get(topic, 0)
            if not (partitions := [TopicPartition(topic, number) for number in range(count)]):
                return []
            reader.assign(partitions)
            batches = read_until(reader, await reader.end_offsets(partitions))
            return [json.loads(record.value) async for batch in batches for record in batch]

    return asyncio.run(read())


def await_messages(settings, count, name="predictions", seconds=90):
    """Wait for so many messages, not counting repeated predictions."""

    def enough():
        messages = published(settings, name)
        distinct = {each.get("id", number) for number, each in enumerate(messages)}
        return messages if len(distinct) >= count else None

    return until(enough, seconds)


def predicted(settings, data, model=None, since=MIN_TIME):
    version, log = Registry(settings).load(model), read_log([data], settings)
    batches = predict(settings, version, log.chunks(), since)
    return {each.id: msgspec.to_builtins(each) for batch in batches for each in batch}


def assert_equal_to_batch(settings, data, since=MIN_TIME):
    """Wait for every visit's prediction, and compare each with its own model's. Give them all."""
    expected = {"v1": predicted(settings, data, "v1", since)}
    messages = await_messages(settings, len(expected["v1"]))
    assert {each["id"] for each in messages} == expected["v1"].keys()
    for model in {each["model"] for each in messages} - {"v1"}:
        expected[model] = predicted(settings, data, model, since)
    different = [each for each in messages if each != expected[each["model"]][each["id"]]]
    assert not different, f"{len(different)} of {len(messages)} differ from predict's"
    return messages


def archived_head(settings):
    """Archive the stream, and give the head of its cursor."""
    archive(settings)
    return saved_cursor(asyncio.run(read_manifest(settings)), History(settings)).head


def archived_totals(settings):
    return archived_head(settings).totals


def assert_equal_to_history(settings, messages):
    """Compare each prediction with a batch run of its own model over the archived visits."""
    for model in {each["model"] for each in messages}:
        batches = predict_history(settings, Registry(settings).load(model))
        expected = {each.id: msgspec.to_builtins(each) for batch in batches for each in batch}
        assert expected.keys() == {each["id"] for each in messages}
        own = [each for each in messages if each["model"] == model]
        different = [(each, expected[each["id"]]) for each in own if each != expected[each["id"]]]
        assert not different, f"{len(different)} of {len(own)} differ, such as {different[0]}"


def assert_counts_equal_batch(settings, data):
    """Compare the counts in the first free state folder with those of the whole log."""
    expected, stored, store = Counts(), Counts(), Store(settings)
    for step in finish_all(read_log([data], settings).chunks(), Sessions(settings.timeout_ms)):
        expected.add(Counted.at_ends(step.visits, settings.timeout_ms, step.loose_buys.rows))
    saved = store.saved()
    list(saved.journal(0)), list(saved.journal(1)), list(saved.journal(2))
    stored.restore(saved.journal(3))
    store.close()
    for tables in zip(
        *(each.items.rows() + each.pages.rows() for each in (expected, stored)), strict=True
    ):
        ours, theirs = (np.sort(table, order="key") for table in tables)
        assert ours.tobytes() == theirs.tobytes(), "the counts differ"
    ours, theirs = (np.sort(each.visitors.rows(), order="key") for each in (expected, stored))
    assert ours[ours["visits"] > 0].tobytes() == theirs[theirs["visits"] > 0].tobytes()
