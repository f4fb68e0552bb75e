"""The same shop, as each tracker writes it, from a file and through Kafka."""

import json

import msgspec
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer

from tests.ingest.registry_stand_in import LOGIN, running_registry
from tests.ingest.test_registry import CONTEXT, record
from tests.ingest.tracked_shop import STORY, WRITERS, own, values
from tests.stream.outcomes import await_messages, predicted, published
from tests.stream.topics import write
from tests.stream.worker.test_worker import start_worker
from willbuy.schemas.times import DAY

NAMES = ("session", "user", "type", "item", "page")
LATER = [(3 * 3600, "d3", None, "click", ["1"])]  # It moves time past the other visits.


@pytest.fixture
def shop(trained, settings, tmp_path):
    """Write the shop, and give its values and its predictions by session."""

    def shop(writer, tracker):
        lines = values(writer, STORY + LATER, start=trained.split + 30 * DAY)
        (path := tmp_path / f"{writer.__name__}.txt").write_bytes(b"\n".join(lines))
        chosen = msgspec.structs.replace(settings, tracker=tracker)
        return lines, {each["session"]: each for each in predicted(chosen, path).values()}

    return shop


def test_a_visitor_who_logs_in_removes_an_item_and_orders_from_the_server(shop):
    expected = shop(own, "")[1]
    ann = expected["d1"]
    assert (ann["user"], sorted(ann["carted"]), sorted(ann["bought"])) == (
        "ann",
        ["2", "3"],
        ["2", "3"],
    )
    assert expected["d2"]["bought"] == [] and "user" not in expected["d2"]
    for name, writer in WRITERS.items():
        assert shop(writer, name.removesuffix("_tsv"))[1] == expected, name


@pytest.mark.soak
@pytest.mark.parametrize("writer", WRITERS)
def test_a_worker_publishes_what_predict_gives_for_the_file(shop, willbuy, settings, writer):
    tracker = writer.removesuffix("_tsv")
    lines, expected = shop(WRITERS[writer], tracker)
    write(settings, "clicks", lines)
    start_worker(willbuy, tracker=tracker, buys_topic=settings.topic("clicks"))
    messages = {each["session"]: each for each in await_messages(settings, 2)}
    assert (messages["d1"], messages["d2"]) == (expected["d1"], expected["d2"])
    assert not published(settings, "rejects")


@pytest.mark.soak
def test_avro_waits_for_a_registry_that_is_down(shop, willbuy, settings):
    lines, expected = shop(own, "")
    text = ["null", "string"]
    schema = record("Event", ts="long", price=["null", "double"], **dict.fromkeys(NAMES, text))
    with running_registry() as registry:
        client = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": "ann:se:same"})
        serialize = AvroSerializer(client, json.dumps(schema))
        write(settings, "clicks", [serialize(json.loads(line), CONTEXT) for line in lines])
        registry.is_down = True
        flags = {"schema_registry": registry.url, "buys_topic": settings.topic("clicks")}
        worker = willbuy.start("worker", "--port", 0, **flags, **LOGIN)
        worker.wait_for("503")
        registry.is_down = False
        messages = {each["session"]: each for each in await_messages(settings, 2)}
    assert messages["d1"] == expected["d1"] and not published(settings, "rejects")
    assert LOGIN["schema_registry_password"] not in worker.output
