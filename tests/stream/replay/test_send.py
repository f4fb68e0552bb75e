import asyncio
import json
import random
import signal

import pytest
from msgspec.structs import replace

from tests.commands import until
from tests.stream.topics import read, send, write
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import DAY, HOUR, MINUTE, format_instant, parse_instant
from willbuy.stream.kafka.clients import producer
from willbuy.stream.kafka.sending import partitions_of
from willbuy.stream.replay import send as replaying
from willbuy.stream.replay.marks import MARK_KEY, ReplayWatermark
from willbuy.stream.replay.send import replay

APRIL = parse_instant("2014-04-01")


class Shop:
    """A day of YOOCHOOSE files, grouped by session, in which many events share an instant."""

    def __init__(self, folder, start=APRIL, sessions=300):
        self.folder, self.events, chance = folder, {"clicks": [], "buys": []}, random.Random(1)
        for session in range(sessions):
            at = start + chance.randrange(24) * HOUR
            for step in range(chance.randint(1, 5)):
                self.events["clicks"].append((str(session), at + step * MINUTE, str(100 + step)))
            if session % 10 == 0:
                self.events["buys"].append((str(session), at + 10 * MINUTE, "100"))
        folder.mkdir()
        for name, rest in (("clicks", "0"), ("buys", "250,1")):
            lines = (f"{s},{format_instant(ts)},{i},{rest}\n" for s, ts, i in self.events[name])
            (folder / f"{name}.dat").write_text("".join(lines))
        self.last = max(ts for events in self.events.values() for _, ts, _ in events)

    def replay(self, settings, **options):
        return replay(settings, read_log([self.folder], settings), **options)

    def is_exactly_in(self, settings):
        return all(events_in(settings, name) == sorted(self.events[name]) for name in self.events)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop")


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch):
    monkeypatch.setattr(replaying, "SLICE", 97)


def ended(settings, name):
    """Read a topic once the last commit shows in every partition."""

    def attempt():
        partitions = read(settings, name)
        return (
            all(each and ReplayWatermark.decode(each[-1].value).end for each in partitions)
            and partitions
        )

    return until(attempt, 10)


def events_in(settings, name):
    """Give a topic's events, having checked each partition against the rule of marks."""
    events, partitions = [], ended(settings, name)
    for number, records in enumerate(partitions):
        assert records[0].key == MARK_KEY
        time = 0
        for record in records:
            if record.key == MARK_KEY:
                now = ReplayWatermark.decode(record.value).time
            else:
                event = json.loads(record.value)
                now = parse_instant(event["ts"])
                events.append((event["session"], now, event["item"]))
                assert record.key.decode() == event["session"]
                assert partitions_of([record.key], len(partitions)) == [number]
            assert now >= time
            time = now
    return sorted(events)


@pytest.mark.parametrize("speed", [float("inf"), 200_000])
def test_every_event_arrives_once_in_order_between_marks(settings, shop, speed):
    write(replace(settings, partitions=7), "buys", [])
    done = asyncio.run(shop.replay(settings, speed=speed))
    assert shop.is_exactly_in(settings)
    last_marks = [ReplayWatermark.decode(records[-1].value) for records in ended(settings, "buys")]
    assert [mark.time for mark in last_marks] == [shop.last + HOUR + 1] * 7 == [done.time] * 7


def test_one_topic_can_carry_clicks_and_buys(settings, shop):
    settings = replace(settings, buys_topic=settings.topic("clicks"))
    asyncio.run(shop.replay(settings))
    assert events_in(settings, "clicks") == sorted(shop.events["clicks"] + shop.events["buys"])


def test_clicks_alone_are_unlabelled_and_a_period_takes_whole_visits(settings, shop, willbuy):
    edge = APRIL + 12 * HOUR + 2 * MINUTE
    done = willbuy("replay", shop.folder / "clicks.dat", "--from", format_instant(edge))
    kept = {session for session, ts, _ in shop.events["clicks"] if ts >= edge}
    expected = sorted(each for each in shop.events["clicks"] if each[0] in kept)
    assert events_in(settings, "clicks") == expected
    assert f"Replayed {len(expected):,} events" in done.stdout
    records = [each for records in read(settings, "clicks") for each in records]
    assert all(b'"labelled":false' in each.value for each in records if each.key != MARK_KEY)


def test_a_slow_replay_does_not_wait_through_what_came_before_its_period(settings, tmp_path):
    clicks = tmp_path / "clicks.dat"
    times = [APRIL + minutes * MINUTE for minutes in (0, 50, 100)]
    clicks.write_text("".join(f"7,{format_instant(ts)},42,0\n" for ts in times))
    work = replay(settings, read_log([clicks], settings), speed=1, start=times[-1])
    assert asyncio.run(asyncio.wait_for(work, 120)).sent == 3


def test_a_replay_cut_off_at_any_commit_resumes_exactly(settings, shop, monkeypatch):
    monkeypatch.setattr(replaying, "_COMMIT_SECONDS", -1)
    starts = []

    async def attempt():
        seen = []

        def cut_off(at):
            seen.append(at.sent)
            if seen[0] + 200 < at.sent < at.total:
                raise InterruptedError

        try:
            return await shop.replay(settings, on_progress=cut_off)
        except InterruptedError:
            # As after a kill in mid-transaction: a long tail that was never committed.
            topic = settings.topic("clicks")
            async with producer(settings, transactional_id=f"{topic}.willbuy-replay") as client:
                await client.begin_transaction()
                await send(client, topic, [b"0"] * 500, [b"never committed"] * 500, 0)
        finally:
            starts.append(seen[0])

    until(lambda: asyncio.run(attempt()))
    assert starts[:3] == [0, 291, 582]
    assert shop.is_exactly_in(settings)


@pytest.mark.parametrize(
    "how", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.soak)]
)
def test_a_stopped_command_resumes(settings, shop, willbuy, how):
    slow = willbuy.start("replay", shop.folder, "--speed", 600)
    until(lambda: any(each.key != MARK_KEY for each in read(settings, "clicks")[0]))
    slow.send_signal(how)
    assert slow.wait() != 0
    assert how == signal.SIGKILL or slow.output.endswith("The same command resumes it.\n")
    assert "Resuming at 2014-04-01" in willbuy("replay", shop.folder).stderr
    assert shop.is_exactly_in(settings)


def test_of_two_replays_at_once_the_same_data_takes_over_and_other_data_is_refused(
    settings, shop, willbuy, tmp_path
):
    first = willbuy.start("replay", shop.folder, "--speed", 600)
    until(lambda: read(settings, "clicks")[0])
    with pytest.raises(WillbuyError, match="other data into this stream is running"):
        asyncio.run(Shop(tmp_path / "later", APRIL + 9 * DAY).replay(settings))
    seen = len(read(settings, "clicks")[0])
    until(lambda: len(read(settings, "clicks")[0]) > seen + 3, 10)

    asyncio.run(shop.replay(settings))
    assert first.wait(60) == 1
    assert "Another replay has taken over" in first.output.splitlines()[-1]
    assert "Future" not in first.output and "Traceback" not in first.output
    assert shop.is_exactly_in(settings)


def test_only_data_after_the_streams_time_may_follow_a_replay(settings, shop, tmp_path):
    asyncio.run(shop.replay(settings))
    ended(settings, "clicks")
    with pytest.raises(WillbuyError, match=r"already been replayed.*--topic-prefix"):
        asyncio.run(shop.replay(settings))
    with pytest.raises(WillbuyError, match=r"time is already 2014-04-02.*--topic-prefix"):
        asyncio.run(Shop(tmp_path / "overlap", APRIL + HOUR).replay(settings))
    with pytest.raises(WillbuyError, match="nothing to replay"):
        asyncio.run(shop.replay(settings, start=APRIL + 9 * DAY))

    later = Shop(tmp_path / "later", APRIL + 2 * DAY)
    asyncio.run(later.replay(settings))
    until(
        lambda: all(
            ReplayWatermark.decode(p[-1].value).time > later.last for p in read(settings, "buys")
        )
    )
    assert events_in(settings, "buys") == sorted(shop.events["buys"] + later.events["buys"])


def test_live_traffic_is_never_written_into(settings, shop):
    write(settings, "buys", [b'{"session":"7","ts":1396867869277,"item":"42"}'], partition=3)
    with pytest.raises(WillbuyError, match="buys holds records that no replay wrote"):
        asyncio.run(shop.replay(settings))
    assert sum(map(len, read(settings, "clicks") + read(settings, "buys"))) == 1


@pytest.mark.parametrize("speed", ["0", "-1", "nan", "fast"])
def test_a_speed_that_is_none_is_refused(willbuy, speed):
    assert "--speed is" in willbuy("replay", "shop", "--speed", speed, code=1).stderr
