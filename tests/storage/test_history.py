import msgspec
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings

from tests.shops import START, Event, events_of, logs, rows_of, slow_visits, visits_of
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.engine.sessions.labels import bought
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR, MAX_TIME
from willbuy.storage.history import History
from willbuy.storage.history_reader import Past

DAYS = [Event(str(day), START + day * DAY) for day in range(6)]


@pytest.fixture
def home(tmp_path):
    return Settings(home=str(tmp_path))


def finished(rows, labelled=True):
    events = events_of(sorted(rows, key=lambda row: row.ts), labelled)
    return finish_all([events], Sessions(HOUR))


def add(home, rows, source="log", until=MAX_TIME, labelled=True):
    with History(home) as history:
        part = history.add(finished(rows, labelled), source, until)
        history.commit()
    return part


def held(home):
    return [visit for visits in History(home).past().visits() for visit in visits_of(visits)]


@hypothesis_settings(max_examples=25)
@given(rows=logs())
def test_a_log_added_again_or_in_part_before_is_held_once(tmp_path_factory, rows):
    home = Settings(home=str(tmp_path_factory.mktemp("home")))
    add(home, rows, until=START + 5 * HOUR)
    add(home, rows)
    assert add(home, rows) is None
    visits, loose = slow_visits(rows)
    assert sorted(held(home)) == sorted(visits)
    assert sorted(rows_of(History(home).past().loose_buys())) == sorted(loose)


def test_parts_are_read_as_one_sequence_in_end_order(home):
    add(home, DAYS[::2])
    add(home, DAYS[1::2])
    assert [visit.session for visit in held(home)] == list("012345")


def test_a_later_export_keeps_the_buys_that_an_earlier_one_cut_off(home):
    buy = Event("0", START + 5, kind=BUY)
    add(home, DAYS[:1])
    assert add(home, [DAYS[0], buy]).visits == 0
    assert rows_of(History(home).past().loose_buys()) == [buy]


def test_a_stream_s_copies_count_only_without_the_file_that_holds_them_too(home):
    add(home, DAYS[:4])
    with History(home) as history:
        archived = history.archive(finished(DAYS[2:]), "stream", "topic", [])
        history.commit()
    assert archived.visits == 2 and [visit.session for visit in held(home)] == list("012345")
    alone = Past(home, [archived]).between(START, MAX_TIME)
    assert [visit.session for visit in visits_of(alone)] == list("2345")


def test_a_stream_s_copies_are_counted_once_the_file_is_dropped(home):
    add(home, DAYS[:4], "shop")
    with History(home) as history:
        history.archive(finished(DAYS[1:4]), "stream", "topic", [])
        assert history.drop(["shop/"]) == 1
        history.commit()
    assert len(History(home).past()) == len(held(home)) == 3


def test_a_worker_can_still_read_what_two_drops_took_from_its_stream(home):
    with History(home) as history:
        parts = [history.archive(finished([day]), "stream", "topic", []) for day in DAYS[:2]]
        history.commit()
    for part in parts:
        with History(home) as history:
            history.drop([part.id])
            history.commit()
    assert not held(home) and len(Past(home, parts).between(START, MAX_TIME)) == 2


def test_a_user_s_files_in_the_history_s_folder_are_left_alone(home):
    (folder := History(home).folder).mkdir()
    theirs = {folder / "clicks.csv", folder / "2024-03-01.parquet"}
    for path in theirs:
        path.touch()
    with History(home) as history:
        history.archive(finished(DAYS), "stream", "topic", [])
    assert set(folder.iterdir()) == theirs


def test_unlabelled_visits_are_not_added(home):
    assert add(home, DAYS, labelled=False) is None


def test_without_a_commit_nothing_changes(home):
    add(home, DAYS[:1])
    before = {path: path.read_bytes() for path in History(home).folder.iterdir()}
    with History(home) as history:
        history.add(finished(DAYS), "log")
        assert len(history.past()) == len(DAYS)
    assert {path: path.read_bytes() for path in History(home).folder.iterdir()} == before


def test_a_file_or_a_period_can_be_dropped(home, willbuy):
    add(home, DAYS[:4], "right.csv")
    add(home, DAYS[4:], "wrong.csv")

    def run(*arguments, **options):
        return willbuy("history", *arguments, home=home.home, **options)

    assert "Dropped 2 visits" in run("drop", "wrong.csv").stdout
    assert "Dropped 2 visits" in run("drop", "--from", "2014-05-14", "--until", "2014-05-16").stdout
    assert [visit.session for visit in held(home)] == ["0", "3"]
    listing = run("list").stdout
    assert "right.csv" in listing and "wrong.csv" not in listing
    assert "No part is named other" in run("drop", "other", code=1).stderr
    assert "Name a part" in run("drop", code=1).stderr


def test_dropping_a_period_keeps_the_late_buys_outside_it(home):
    buys = [Event(str(day), START + day * DAY + 2 * HOUR, kind=BUY) for day in (0, 1)]
    add(home, DAYS[:2])
    add(home, buys)
    with History(home) as history:
        assert history.drop([], START + DAY) == 1
        assert rows_of(history.past().loose_buys()) == buys[:1]


def test_another_timeout_a_damaged_file_and_a_newer_format_are_refused(home):
    part = add(home, DAYS)
    with pytest.raises(WillbuyError, match="made with --timeout 1h --carts"):
        held(msgspec.structs.replace(home, timeout="30m"))
    folder = History(home).folder
    (folder / part.chunks[0].file).write_bytes(b"not Parquet")
    with pytest.raises(WillbuyError, match=f"history drop {part.id}"):
        held(home)
    (folder / "index.json").write_text('{"format":3}')
    with pytest.raises(WillbuyError, match="newer willbuy"):
        held(home)


def test_a_command_says_that_it_waits_for_the_history(home, willbuy):
    add(home, DAYS)
    with History(home):
        drop = willbuy.start("history", "drop", "log", home=home.home)
        drop.wait_for("Waiting for another command")
        assert len(History(home).index.parts) == 1
    assert drop.wait(60) == 0, drop.output
    assert not History(home).index.parts


@pytest.mark.parametrize("click", [[], [Event("1", START + 2)]], ids=["alone", "with a click"])
def test_a_backfilled_buy_labels_and_counts_for_the_visit_that_the_history_has(home, click):
    visit, buy = [Event("1", START), Event("1", START + 5)], Event("1", START + 6, kind=BUY)
    add(home, visit)
    with History(home) as history:
        assert history.backfill(events_of([*visit, *click, buy]), "backfill")
        past = history.past()
        assert len(past) == len(bought(past.visits(), [past.loose_buys()])) == 1
        counts, visits = Counts(), past.between(START, MAX_TIME)
        for _, counted in past.counted():
            counts.add(counted)
    assert compute_features(counts, visits, visits.spans["known"]).column("bought").tolist() == [1]
