"""What administrators and retention do to a stream's topics."""

import json
import random
import shutil
import time

import msgspec
import pytest
from confluent_kafka.admin import ConfigResource

from tests.commands import until
from tests.stream.faults import sabotage
from tests.stream.outcomes import (
    archived_totals,
    assert_equal_to_history,
    await_messages,
    published,
)
from tests.stream.shop import Shop, done, now
from tests.stream.topics import read
from tests.stream.worker.test_worker import start_worker
from willbuy.demo.broker import LocalBroker
from willbuy.schemas.times import DAY, HOUR
from willbuy.storage.history import History


class Lots:
    """Lots of visits, hours apart. Each ends with a click that the next lot's visits end."""

    def __init__(self, shop):
        self.shop, self.time, self.ended, self._open = shop, now() - 20 * DAY, set(), set()

    def send(self, visits):
        self.time += 4 * HOUR
        names = {f"{self.time}/{number}" for number in range(visits)}
        for name in names:
            self.shop.send("clicks", name, self.time)
        self.shop.end_visits(self.time)
        self.ended, self._open = self.ended | self._open | names, {f"after {self.time}"}

    def assert_each_is_predicted_once(self):
        messages = await_messages(self.shop.settings, len(self.ended))
        assert sorted(each["session"] for each in messages) == sorted(self.ended)
        return messages


def test_topics_that_are_made_anew_and_outgrow_the_old_offsets_are_read_whole(
    willbuy, settings, trained
):
    lots, worker = Lots(shop := Shop(settings)), start_worker(willbuy)
    lots.send(1000)
    lots.assert_each_is_predicted_once()
    assert worker.stop() == 0
    shop.create_anew("clicks", 3)
    shop.create_anew("buys", 2)
    lots.send(2000)
    start_worker(willbuy, state=str(willbuy.folder / "empty"))
    lots.assert_each_is_predicted_once()


@pytest.mark.soak
def test_workers_go_on_when_partitions_come_and_go_or_records_expire(willbuy, settings, trained):
    lots = Lots(shop := Shop(settings))
    workers = [start_worker(willbuy) for _ in range(2)]
    for change in (lambda: shop.add_partitions("clicks", 5), lambda: shop.create_anew("clicks", 2)):
        lots.send(100)
        lots.assert_each_is_predicted_once()
        rebalances = workers[0].output.count("Ready")
        change()
        until(lambda: workers[0].output.count("Ready") > rebalances)  # noqa: B023
    lots.send(100)
    lots.assert_each_is_predicted_once()
    assert [worker.stop() for worker in workers] == [0, 0]

    for number in range(7):
        shop.send("clicks", f"lost {number}", lots.time + 3 * HOUR, partition=0)
    shop.flush()
    shop.expire("clicks", 0)
    lots.send(100)
    worker = start_worker(willbuy)
    messages = lots.assert_each_is_predicted_once()
    assert worker.stop() == 0
    assert [gap.records for gap in archived_totals(settings).gaps] == [None, 7]
    assert_equal_to_history(settings, messages)


@pytest.mark.soak
def test_reset_keeps_every_visit_though_the_group_s_offsets_have_expired(
    willbuy, settings, trained
):
    lots, worker = Lots(shop := Shop(settings)), start_worker(willbuy)
    before = len(History(settings).past())
    lots.send(50)
    lots.assert_each_is_predicted_once()
    assert "Stop them first" in willbuy("reset", code=1).stderr
    other_home = str(willbuy.folder / "other")
    assert "another home" in willbuy("worker", "--port", 0, code=1, home=other_home).stderr
    assert worker.stop() == 0
    shop.expire_group()
    assert "Moved 51 visits" in willbuy("reset").stdout
    assert len(History(settings).past()) == before + 51


def test_internal_topics_get_the_settings_they_need_and_blocks_fit_their_limit(
    willbuy, settings, trained
):
    shop, draw, began = (
        Shop(settings, **{"message.max.bytes": 2**21}),
        random.Random(0),
        now() - DAY,
    )
    for name in ("willbuy-log", "willbuy-stream", "rejects"):
        shop.create(name, 1, {"max.message.bytes": str(2**18)})
    items = [
        {"id": draw.randbytes(256).hex(), "category": draw.randbytes(251).hex()}
        for _ in range(1000)
    ]
    order = json.dumps({"session": "big", "ts": began + 1, "items": items})
    assert len(order) > 1_040_000
    shop.send("clicks", "big", began)
    shop.producer.produce(settings.topic("buys"), order)
    shop.producer.produce(settings.topic("clicks"), b"\x01" * 200_000)
    for _ in range(9000):
        shop.send("clicks", "busy", began + draw.randrange(HOUR), draw.randbytes(100).hex())
    shop.end_visits(began + HOUR)

    worker = start_worker(willbuy)
    found = {each["session"]: each for each in await_messages(settings, 2)}
    assert (len(found["big"]["bought"]), found["busy"]["clicks"]) == (200, 9000)
    assert [each["truncated"] for each in published(settings, "rejects")] == [True]
    [config] = done(
        shop.admin.describe_configs([ConfigResource("topic", settings.topic("willbuy-log"))])
    )
    assert (config["retention.ms"].value, config["max.message.bytes"].value) == ("-1", str(2**18))
    assert worker.stop() == 0 and archived_totals(settings).accepted == 10_002

    # No new stream begins on the old log, and a reset does not delete what it cannot archive.
    shop.expire("willbuy-stream", 0)
    assert "reset --discard" in willbuy("worker", "--port", 0, code=1).stderr
    assert "needs --discard" in willbuy("reset", code=1).stderr


@pytest.mark.soak
def test_workers_archive_the_session_log_themselves(willbuy, settings, trained):
    lots, before = Lots(Shop(settings)), len(History(settings).past())
    worker = start_worker(willbuy, env=sabotage("snapshots"))
    lots.send(500)
    lots.assert_each_is_predicted_once()
    until(lambda: len(History(settings).past()) == before + 500)
    until(lambda: read(settings, "willbuy-log")[0][0].offset > 0)
    worker.kill()
    start_worker(willbuy, state=str(willbuy.folder / "empty"))
    lots.send(10)
    lots.assert_each_is_predicted_once()


@pytest.fixture
def own_broker(willbuy, settings, tmp_path):
    """A broker to stop and start. It hangs up on a request of over 1 MB, as Event Hubs does."""
    with LocalBroker(tmp_path / "kafka", config={"socket.request.max.bytes": "1048576"}) as broker:
        willbuy.settings = msgspec.structs.replace(settings, brokers=broker.address)
        yield broker


@pytest.mark.soak
@pytest.mark.parametrize("archives", [False, True])
def test_after_kafka_is_restored_from_an_older_copy_no_old_state_is_trusted(
    willbuy, trained, own_broker, archives
):
    def run(state, visits):
        worker = start_worker(willbuy, state=str(willbuy.folder / state))
        lots.send(visits)
        lots.assert_each_is_predicted_once()
        assert worker.stop() == 0

    settings, data, copy = willbuy.settings, own_broker.folder / "data", willbuy.folder / "copy"
    lots = Lots(Shop(settings))
    run("first", 5)
    own_broker.stop()
    shutil.copytree(data, copy)
    own_broker.start()
    kept = set(lots.ended), set(lots._open)
    run("second", 20)
    if archives:
        archived_totals(settings)
    own_broker.stop()
    shutil.rmtree(data)
    copy.rename(data)
    own_broker.start()

    # The history has ended the visit that was open in the copy, and begun another.
    lots.shop, lots.ended = Shop(settings, 0, 0), kept[0]
    lots._open = lots._open if archives else kept[1]
    for _ in range(3):
        run("first", 16)
    run("second", 16)


@pytest.mark.soak
def test_a_worker_outlasts_a_broker_outage_of_minutes(willbuy, trained, own_broker):
    lots, worker = Lots(Shop(willbuy.settings)), start_worker(willbuy)
    lots.send(100)
    lots.assert_each_is_predicted_once()
    lots.send(20_000)
    own_broker.stop()
    time.sleep(200)
    own_broker.start()
    lots.send(60_000)
    found = await_messages(willbuy.settings, len(lots.ended), seconds=180)
    assert {each["session"] for each in found} == lots.ended and worker.stop() == 0
