"""The main job, on a replay."""

import asyncio
import re

import pytest

from tests.commands import until
from tests.stream.faults import sabotage
from tests.stream.outcomes import (
    assert_counts_equal_batch,
    assert_equal_to_batch,
    await_messages,
    predicted,
    published,
)
from willbuy.schemas.times import DAY, format_instant, parse_instant
from willbuy.storage.history import History
from willbuy.storage.registry import Registry
from willbuy.stream.monitoring.summaries import Summaries
from willbuy.stream.session_log.manifest import read_manifest


def start_worker(willbuy, *flags, **changes):
    worker = willbuy.start("worker", "--port", 0, *flags, **changes)
    worker.wait_for("Ready")
    return worker


def test_a_real_shop_s_stream_equals_its_batch(willbuy, settings, real_data):
    shop, since = real_data / "electronics" / "events.csv", "2020-10-05"
    worker = willbuy.start("worker", "--port", 0)
    willbuy("retrain", shop, "--until", since)
    worker.wait_for("Serving model v1")
    willbuy("replay", shop, "--from", since)
    messages = assert_equal_to_batch(settings, shop, parse_instant(since))
    assert any("carted" in each for each in messages) and all("user" in each for each in messages)
    assert not any(each["in_sample"] for each in messages)


@pytest.mark.soak
def test_yoochoose_s_clicks_give_one_unlabelled_prediction_a_visit(
    willbuy, settings, trained, real_data
):
    worker = willbuy.start("worker", "--port", 0)
    willbuy("replay", clicks := real_data / "yoochoose" / "clicks.dat")
    messages = assert_equal_to_batch(settings, clicks)
    assert len(messages) == 73_490 and all(each["bought"] is None for each in messages)
    assert worker.stop() == 0 and not published(settings, "rejects")


def test_the_files_a_model_was_trained_on_are_marked_and_never_seen_ahead(
    willbuy, settings, trained
):
    worker = willbuy.start("worker", "--port", 0)
    willbuy("replay", trained.data)
    messages = assert_equal_to_batch(settings, trained.data)
    assert worker.stop() == 0
    assert_counts_equal_batch(settings, trained.data)
    trained_until = format_instant(trained.split + settings.timeout_ms)
    assert all(each["in_sample"] == (each["ended_at"] < trained_until) for each in messages)

    # Without its buys, a visit that the history holds gets the same prediction.
    unlabelled = predicted(settings, trained.data / "clicks.dat")
    seen = [each for each in messages if each["in_sample"]]
    assert seen and all(unlabelled[each["id"]] == each | {"bought": None} for each in seen)


def test_a_shop_starts_from_nothing_retrains_from_its_stream_and_goes_on(
    willbuy, settings, trained_shop
):
    data, split = trained_shop.data, trained_shop.split
    worker = start_worker(willbuy)
    assert "No model yet" in worker.output
    willbuy("replay", data, "--until", trained_shop.since)
    willbuy("retrain")
    worker.wait_for("Serving model v1")
    assert "rebuilding" not in worker.output and not published(settings)
    assert worker.stop() == 0

    # The log was trimmed: a worker with no state goes on from the history, and counts the rest.
    worker = start_worker(willbuy, state=str(willbuy.folder / "empty"))
    willbuy("replay", data, "--from", format_instant(split + DAY))
    assert_equal_to_batch(settings, data, split + DAY)
    assert len(History(settings).past()) + len(predicted(settings, data, since=split)) == len(
        predicted(settings, data)
    )


@pytest.mark.parametrize(("days_late", "rebuilds"), [(0, False), (1, True)])
@pytest.mark.soak
def test_a_swap_rebuilds_the_counts_only_for_visits_that_the_worker_has_not_counted(
    willbuy, settings, trained, days_late, rebuilds
):
    since, registry = trained.split + days_late * DAY, Registry(settings)
    worker = willbuy.start("worker", "--port", 0)
    arguments = ["replay", trained.data, "--from", format_instant(since)]
    replay = willbuy.start(*arguments, "--speed", 30_000)
    until(lambda: len(published(settings)) > 500)
    replay.kill()

    only_v2_s = History(settings).folder / registry.manifest("v2").parts[1].chunks[0].file
    damaged = only_v2_s if rebuilds else registry.folder / "v2" / "counts.bin"
    damaged.write_bytes((sound := damaged.read_bytes())[:-1])
    assert "damaged" in willbuy("models", "promote", "v2", code=1).stderr
    pointer = registry.folder / "current.json"
    pointer.write_text(pointer.read_text().replace('"current": "v1"', '"current": "v2"'))
    worker.wait_for("Not swapping: Model v2")
    damaged.write_bytes(sound)
    worker.wait_for("Serving model v2")
    willbuy(*arguments)

    assert {each["model"] for each in assert_equal_to_batch(settings, trained.data, since)} == {
        "v1",
        "v2",
    }
    assert ("rebuilding" in worker.output) == rebuilds


def test_a_complaint_about_the_pointer_ends_when_it_is_mended(willbuy, settings, trained):
    def complains():
        summaries = Summaries(settings, asyncio.run(read_manifest(settings)).id)
        return [bool(each.refusal) for each in summaries.read()]

    start_worker(willbuy)
    sound = (pointer := Registry(settings).folder / "current.json").read_text()
    pointer.write_text("{")
    until(lambda: complains() == [True])
    pointer.write_text(sound)
    until(lambda: complains() == [False])


@pytest.mark.soak
def test_a_new_worker_starts_from_the_snapshot(willbuy, settings, trained, tmp_path):
    worker = start_worker(willbuy, env=sabotage("snapshots"))
    arguments = ["replay", trained.data, "--from", trained.since]
    replay = willbuy.start(*arguments, "--speed", 30_000)
    await_messages(settings, 1000)
    until(lambda: list((settings.home_path / "snapshots").glob("*.bin")))
    replay.kill()
    assert worker.stop() == 0
    worker = willbuy.start("worker", "--port", 0, state=str(tmp_path / "empty"))
    willbuy(*arguments)
    assert_equal_to_batch(settings, trained.data, trained.split)
    assert re.search(r"from the snapshot, at block [1-9]", worker.output), worker.output


@pytest.mark.soak
def test_predictions_that_fail_during_a_stop_are_not_noted_as_delivered(willbuy, settings, trained):
    willbuy("replay", trained.data, "--from", trained.since)
    failed = willbuy("worker", "--port", 0, code=1, env=sabotage("publish-in-stop"))
    assert "Timeout" in failed.stderr
    start_worker(willbuy)
    assert_equal_to_batch(settings, trained.data, trained.split)


@pytest.mark.soak
def test_a_worker_that_reads_nothing_gives_up_though_another_keeps_the_log_moving(willbuy, trained):
    start_worker(willbuy)
    replay = willbuy.start("replay", trained.data, "--from", trained.since, "--speed", 2000)
    deaf = willbuy.start("worker", "--port", 0, "--patience", "6s", env=sabotage("deaf"))
    deaf.wait_for("no progress")
    assert deaf.wait(60) == 1 and replay.poll() is None


def test_bad_starts_get_one_message(willbuy, settings, trained):
    assert "Cannot reach Kafka" in willbuy("worker", code=1, brokers="127.0.0.1:1").stderr
    assert "--timeout 1h" in willbuy("worker", "--port", 0, code=1, timeout="30m").stderr
    (settings.home_path / "models" / "v1" / "version.json").write_text("{")
    for command in (["worker", "--port", 0], ["predict", trained.data, "--out", "out.jsonl"]):
        assert "v1 is damaged" in willbuy(*command, code=1).stderr
    assert not (willbuy.folder / "out.jsonl").exists()
