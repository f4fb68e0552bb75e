import pytest

from willbuy.demo.generate import START
from willbuy.schemas.times import DAY, HOUR, format_instant
from willbuy.storage.history import History
from willbuy.storage.registry import Registry


@pytest.mark.soak
def test_a_stream_under_way_waits_for_late_buys_and_a_finished_replay_does_not(
    willbuy, settings, shop
):
    registry, week = Registry(settings), START + 7 * DAY
    worker = willbuy.start("worker", "--port", 0)
    willbuy("replay", shop)
    worker.wait_for("Ready")

    said = willbuy("retrain", "--until", format_instant(week)).stderr
    past = History(settings).past()
    assert f"Archived {len(past):,} " in said and "wait for late buys" in said
    assert week - HOUR < past.until <= week
    assert registry.load().manifest.trained[1] <= week + settings.timeout_ms - DAY

    retrainer = willbuy.start("retrain", "--every", "1h")
    retrainer.wait_for("v2 promoted")
    worker.wait_for("Serving model v2")
    assert registry.load().manifest.notes["visits"] == 6000 and retrainer.stop() == 0
