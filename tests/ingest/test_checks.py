import polars as pl
import pytest

from willbuy.ingest import checks
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import DAY, HOUR, wall_clock

T = 1_710_410_400_000
N = pl.col("n")
IS_BUY = pl.col("event") == "purchase"


def shop(sessions=1000):
    """Over 10 days, every session views twice, and each fifth puts an item in the cart and buys."""
    rows = [
        (n, f"s{n}", T + n * 10 * DAY // sessions + step, f"i{n % 50}", event, f"u{n}")
        for n in range(sessions)
        for step, event in enumerate(["view", "view", "cart", "purchase"][: 2 if n % 5 else 4])
    ]
    return pl.DataFrame(rows, ["n", "session_id", "time", "sku", "event", "user_id"], orient="row")


def changed(where, **values):
    return shop().with_columns(
        pl.when(where).then(value).otherwise(name).alias(name) for name, value in values.items()
    )


def test_a_sound_shop_has_no_findings(read):
    assert read({"a.csv": shop().write_csv()}).findings == []


WORTHLESS = {
    "buys have no visit. Their ids.*--session-field": changed(
        IS_BUY, session_id=pl.lit("x") + N.cast(str)
    ),
    "buys have no visit.*time zones": changed(IS_BUY, time=pl.col("time") - 5 * HOUR),
    "nobody viewed, such as 'line.*--item-field": changed(IS_BUY, sku=pl.lit("line") + N.cast(str)),
    "buys .40%. have no visitor id.*--user-field": changed(
        IS_BUY & (N < 400), session_id=None, user_id=None
    ),
    "views .60%. have no item.*--item-field": changed(~IS_BUY & (N < 600), sku=None),
    "session id 'robot' has.*--placeholders": changed(N < 700, session_id=pl.lit("robot")),
    "rows have no event type": changed(N < 900, event=None),
}


@pytest.mark.parametrize("message", WORTHLESS)
def test_what_makes_the_result_worthless_stops_the_run_unless_checks_are_off(read, message):
    files = {"a.csv": WORTHLESS[message].write_csv()}
    with pytest.raises(WillbuyError, match=message):
        read(files)
    assert read(files, checks=False).findings


WARNINGS = {
    "views (30%) have no visitor id": changed(N < 300, session_id=None, user_id=None),
    "cart events begin midway, on 2024-03-19": shop().filter(
        (N >= 500) | (pl.col("event") != "cart")
    ),
    "buy events stop midway": shop().filter((N < 500) | ~IS_BUY),
    "These types are ignored: 'paid' 200": changed(IS_BUY, event=pl.lit("paid")),
    "user id 'shared' has 100 of": changed(N < 100, user_id=pl.lit("shared")),
}


@pytest.mark.parametrize("message", WARNINGS)
def test_what_only_looks_wrong_is_said(read, message):
    assert message in read({"a.csv": WARNINGS[message].write_csv()}).report()


def test_orders_with_a_user_alone_have_their_visits(read):
    assert read({"a.csv": changed(IS_BUY, session_id=None).write_csv()}).findings == []


def test_views_with_many_items_are_named(read):
    lines = shop(20).with_columns(items=pl.concat_list("sku", pl.lit("other"))).write_ndjson()
    assert "40 of 40 views have many items, up to 2" in read({"a.jsonl": lines}).report()


@pytest.mark.parametrize("setting", ["type_field", "user_field", "price_field", "item_field"])
def test_a_field_that_a_setting_names_and_no_record_has_is_an_error(read, setting):
    with pytest.raises(WillbuyError, match=f"--{setting.replace('_', '-')}"):
        read({"a.csv": shop(20).write_csv()}, checks=False, **{setting: "typo"})


def test_no_event_is_dropped_for_its_time_but_a_far_stray_is_moved_back(read):
    soon, never = wall_clock() + HOUR, 32_503_680_000_000
    times = pl.when(N == 1).then(soon).when(N == 2).then(never).otherwise("time")
    log = read({"a.csv": shop(20).with_columns(time=times).write_csv()})
    [events] = log.chunks()
    assert events.rows[["ts", "misdated"]][-3:].tolist() == [
        (soon, 0),
        (soon, never),
        (soon, never),
    ]
    assert log.last == soon and "4 events are dated ahead" in log.report()


def test_a_flood_of_rows_that_give_nothing_is_refused_before_its_end(read, monkeypatch):
    monkeypatch.setattr(checks, "_HOPELESS_ROWS", 1000)
    with pytest.raises(WillbuyError, match=r"^\d\d,\d+ rows gave no event"):
        read({"a.jsonl": '{"session": 1, "ts": 1710410400, "item": 1}\n' + "{}\n" * 200_000})
