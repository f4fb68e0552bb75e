import asyncio
import csv
import json
import time

import confluent_kafka
import pytest

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import DAY, HOUR, format_instant
from willbuy.stream.audience import read_audience
from willbuy.stream.kafka.topics import Topic, ensure_topics

NOW = int(time.time() * 1000)
LONG_AGO = 1_400_000_000_000


def prediction(session, end, probability=0.5, **more):
    message = {"id": f"{session}@{end - HOUR}", "session": session, "ended_at": format_instant(end)}
    items = [{"item": "x", "probability": 1}]
    return message | {"probability": probability, "will_buy": True, "items": items} | more


def feed(settings, sent=NOW, **topics):
    names = {name: settings.topic(name) for name in ("clicks", "buys", "predictions")}
    asyncio.run(ensure_topics(settings, dict.fromkeys(names.values(), Topic(2))))
    producer = confluent_kafka.Producer({"bootstrap.servers": settings.brokers})
    for name, messages in topics.items():
        for message in messages:
            key = message.get("session")
            producer.produce(names[name], json.dumps(message), key, timestamp=sent)
    assert producer.flush(60) == 0


def sessions(settings, since):
    return sorted(asyncio.run(read_audience(settings, since)).rows["session"])


def test_the_command_lists_who_left_and_has_not_bought_since(settings, willbuy, tmp_path):
    left = [prediction(name, NOW - 2 * HOUR, user=name.upper()) for name in "abc"]
    others = [prediction("d", NOW - HOUR, 0.9), prediction("old", NOW - 2 * DAY), {"no": "id"}]
    others += [prediction("back", NOW - HOUR), prediction("held", NOW - HOUR, holdout=True)]
    event = {"ts": NOW - HOUR, "item": "y"}
    fast_clock = {"session": "back", "ts": NOW + DAY, "item": "y"}
    feed(
        settings,
        predictions=[*left, *others, left[0] | {"probability": 0.99}],
        clicks=[event | {"session": "open", "user": "B"}, fast_clock],
        buys=[event | {"session": "open"}, event | {"session": "till", "user": "C"}],
    )
    done = willbuy("audience", "--since", "24h", "--top", 5, "--out", "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[:3] for row in rows[1:]] == [["", "d", "0.9"], ["A", "a", "0.5"]]
    for reason in ("have bought: 2", "back on the site: 1", "holdout: 1"):
        assert reason in done.stderr
    willbuy("audience", "--out", "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1])["items"] == ["x"]


def test_in_a_replay_a_duration_counts_back_from_its_newest_visit(settings):
    feed(settings, predictions=[prediction(str(n), LONG_AGO - n * 20 * HOUR) for n in (2, 0, 1)])
    assert sessions(settings, "24h") == ["0", "1"]
    assert sessions(settings, format_instant(LONG_AGO)) == ["0"]


def test_a_live_stream_that_has_stopped_gives_no_stale_audience(settings):
    feed(settings, NOW - 3 * DAY, predictions=[prediction("a", NOW - 3 * DAY)])
    assert sessions(settings, "24h") == []


def test_a_stream_that_does_not_exist_is_named(settings):
    with pytest.raises(WillbuyError, match=f"no topic {settings.topic('predictions')}"):
        sessions(settings, "24h")
