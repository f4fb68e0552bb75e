"""The lift from each of its sources, and its guide."""

import asyncio
import json
import re
import shlex
import subprocess

import msgspec
import polars as pl
import pytest
from confluent_kafka import TopicPartition

from tests.commands import until
from tests.stream.outcomes import await_messages, predicted, published
from tests.stream.worker.test_traffic import Shop
from tests.stream.worker.test_worker import start_worker
from tests.test_guides import blocks
from willbuy.actions.lift import FOLLOW_UP, last_lift
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.ingest.files.reader import read_log
from willbuy.offline.lift import Source, lift_above
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, HOUR, format_instant, parse_instant, wall_clock
from willbuy.storage.history import History
from willbuy.stream.kafka.lookback import reaches_back


@pytest.fixture
def trained(trained, settings):
    """The home's id salts the marks. Of random ones, 1 in 1,000 gives sizes that are refused."""
    (settings.home_path / "home.json").write_text('{"id": "fixed"}')
    return trained


def test_the_guide_goes_from_a_score_on_a_page_to_the_lift(willbuy, settings, trained):
    setting, _, lift = blocks("lift.md", "sh")
    subprocess.run(["bash", "-ec", setting], cwd=willbuy.folder, check=True)
    shop, worker = Shop(settings, 1, 1), start_worker(willbuy)

    # Eight days ago, some visitors looked long at a best seller, and others glanced at anything.
    events = pl.concat(read_log([trained.data], settings).frames())
    best = events.filter(kind=BUY)["item"].mode().min()
    began, sessions = wall_clock() - 8 * DAY, [f"a/é {number}" for number in range(220)]
    keen = sessions[:200]
    for minute in range(0, 10, 2):
        for session in keen if minute else sessions:
            shop.send("clicks", session, began + minute * 60_000, best if session in keen else "x")
    shop.flush()
    until(lambda: sum(each["clicks"] == 5 for each in published(settings, "scores")) >= 200)
    latest = {each["session"]: each["probability"] for each in published(settings, "scores")}
    bar = f"{(latest[keen[0]] + latest[sessions[-1]]) / 2:.4f}"  # This shop's own, for the 0.2.
    code, server = blocks("lift.md", "python")[0], {}
    exec(code.replace("0.2", bar).replace("timeout=0.5", "timeout=30"), server)
    server["WORKER"] = re.search(r"Dashboard: (\S+)/", worker.output)[1]
    offered = list(filter(server["offers_free_shipping"], [*sessions, "not on the site"]))
    assert 160 < len(offered) < 197 and set(offered) < set(keen)

    # Four in five who got the offer take it, and nobody else buys.
    for session in offered[: len(offered) * 4 // 5]:
        shop.send("buys", session, began + HOUR, best)
    shop.send("clicks", "a week later", began + FOLLOW_UP + HOUR)
    shop.flush()
    command = shlex.split(lift.replace("0.2", bar).replace("2026-03-01", trained.since))[1:]
    assert "There is a gain" in willbuy(*command).stdout
    found = last_lift(settings)
    assert (found.acted_on.visitors, found.holdout.visitors) == (len(offered), 200 - len(offered))
    assert (found.acted_on.buyers, found.holdout.buyers) == (len(offered) * 4 // 5, 0)


def test_a_topic_reaches_back_until_records_of_that_time_are_deleted(settings):
    shop, now = Shop(settings, 1, 1), wall_clock()
    for age in (3, 2, 1):
        shop.send("clicks", "a", now, timestamp=now - age * HOUR)
    shop.flush()
    assert asyncio.run(reaches_back(settings, "clicks", now - DAY))
    for done in shop.admin.delete_records(
        [TopicPartition(settings.topic("clicks"), 0, 1)]
    ).values():
        done.result()
    assert not asyncio.run(reaches_back(settings, "clicks", now - DAY))
    assert asyncio.run(reaches_back(settings, "clicks", now - HOUR))


def test_files_and_the_history_give_the_same_lift_by_a_version_trained_before(settings, trained):
    settings = msgspec.structs.replace(settings, holdout="50%", live=False)
    log, said = read_log([trained.data], settings), []
    from_files = lift_above(Source(settings, log, said.append), 0.05, trained.split)
    with History(settings) as history:
        history.add(finish_all(log.chunks(), Sessions(settings.timeout_ms)), "the rest")
        history.commit()
    from_history = lift_above(Source(settings), 0.05, trained.split)
    assert said == ["Scoring the events with model v1."] and from_files.holdout.buyers > 5
    for name in ("acted_on", "holdout"):
        groups = (
            msgspec.structs.astuple(getattr(each, name)) for each in (from_files, from_history)
        )
        assert next(groups) == pytest.approx(next(groups), rel=0.01)
    with pytest.raises(WillbuyError, match="No model version was trained before"):
        lift_above(Source(settings, log), 0.05, trained.split - DAY)


@pytest.mark.soak
def test_a_list_made_from_a_replay_is_compared_with_its_recorded_holdout(
    willbuy, settings, trained, tmp_path
):
    start_worker(willbuy, holdout="30%")
    stop = trained.split + DAY
    willbuy("replay", trained.data, "--from", trained.since, "--until", format_instant(stop))
    visits = predicted(settings, trained.data, "v1", trained.split).values()
    await_messages(settings, sum(parse_instant(each["ended_at"]) < stop + HOUR for each in visits))
    willbuy("audience", "--top", 100, "--out", "list.csv")
    listed = len((tmp_path / "list.csv").read_text().splitlines()) - 1
    assert "wait for their 7 days" in willbuy("lift", "--audience", "list.csv", code=1).stderr
    found = json.loads(willbuy("lift", trained.data, "--audience", "list.csv", "--json").stdout)
    assert (found["acted_on"]["visitors"], found["holdout"]["visitors"]) == (listed, 100 - listed)
    low, high = found["order_rate"]["interval"]
    assert low < found["order_rate"]["gain"] < high
