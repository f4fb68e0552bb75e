"""The same shop, as each tracker writes it, from a file and through Kafka."""

import msgspec
import pytest

from tests.ingest.tracked_shop import STORY, WRITERS, own, values
from tests.stream.outcomes import await_messages, predicted, published
from tests.stream.topics import write
from tests.stream.worker.test_worker import start_worker
from willbuy.schemas.times import DAY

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
