import polars as pl
import pytest

from willbuy.demo.generate import START, generate
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.events import BUY
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY


def sessions_of(folder, *arguments, **options):
    generate(folder, *arguments, **options)
    is_buy = pl.col("kind") == BUY
    clicked, bought = pl.col("item").filter(~is_buy), pl.col("item").filter(is_buy)
    return (
        pl.concat(read_log([folder], Settings()).frames())
        .group_by("session")
        .agg(
            day=(pl.col("ts").min() - START) // DAY,
            clicks=clicked.len(),
            returns=clicked.len() > clicked.n_unique(),
            buys=is_buy.any(),
            basket=bought.n_unique(),
            gaps=pl.col("ts").filter(~is_buy).diff().drop_nulls() / 1000,
        )
    )


def test_the_shop_has_the_published_profile_of_yoochoose(tmp_path):
    sessions = sessions_of(tmp_path, 60_000)
    assert len(sessions) == 60_000
    assert sessions["clicks"].mean() == pytest.approx(3.57, rel=0.03)
    assert sessions["buys"].mean() == pytest.approx(0.0551, rel=0.07)
    assert sessions.filter(clicks=2)["buys"].mean() == pytest.approx(0.031, rel=0.15)
    assert sessions.filter("buys")["basket"].mean() == pytest.approx(2.06, rel=0.15)
    assert sessions["gaps"].explode().median() == pytest.approx(56, rel=0.05)


def test_the_seed_decides_the_files(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        generate(tmp_path / name, 500, seed)
    a, b, c = ([file.read_bytes() for file in sorted((tmp_path / n).iterdir())] for n in "abc")
    assert a == b != c


def test_when_tastes_shift_a_sign_of_buying_turns_round(tmp_path):
    sessions = sessions_of(tmp_path, 40_000, days=14, shift_at=0.5).filter(clicks=3)
    rates = sessions.group_by(pl.col("day") >= 7, "returns").agg(pl.col("buys").mean())
    rate = {(late, returns): rate for late, returns, rate in rates.rows()}
    assert rate[False, True] > 1.5 * rate[False, False]
    assert rate[True, True] < rate[True, False] / 1.5


def test_holes_take_the_buys_of_the_later_tuesdays(tmp_path):
    sessions = sessions_of(tmp_path, 40_000, days=14, holes=True)
    assert sessions.filter(day=7)["buys"].mean() < 0.015 < sessions.filter(day=0)["buys"].mean()


def test_long_sessions_with_uuids_stay_distinct(tmp_path):
    sessions = sessions_of(tmp_path, 500, long_sessions=True, uuids=True, items=1)
    assert sessions["session"].str.len_chars().to_list() == [36] * 500
    assert sessions["clicks"].mean() > 25


def test_one_session_is_a_shop(tmp_path):
    assert len(sessions_of(tmp_path, 1)) == 1
