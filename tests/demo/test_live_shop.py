from itertools import islice

import polars as pl
import pytest

from willbuy.demo.live_shop import LiveShop
from willbuy.demo.traffic import repeated
from willbuy.ingest.files.reader import read_frame
from willbuy.schemas.events import BUY, CART, CHECKOUT, CLICK, PAGE, UNCART
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR

NOW = 1_700_000_000_000


def test_the_shop_goes_on_as_it_was_with_returning_visitors_carts_and_prices():
    shop = LiveShop(NOW)
    past, future = shop.past(NOW - HOUR), pl.concat(islice(shop.future(NOW), 24))
    assert past["ts"].max() < NOW - HOUR and future["ts"].is_sorted()
    assert future["ts"][0] >= NOW and future["ts"][-1] > NOW + DAY - HOUR
    for kind in (CLICK, CART, BUY, UNCART, CHECKOUT, PAGE):
        share = (past["kind"] == kind).mean()
        assert share > 0 and (future["kind"] == kind).mean() == pytest.approx(share, rel=0.25)
    assert future.filter(pl.col("kind").is_in([CLICK, CART, BUY]))["price"].min() > 0
    assert 0.1 < future.filter(kind=PAGE)["session"].is_in(past["session"].implode()).mean() < 0.5


def test_a_log_is_repeated_in_the_present_under_new_ids():
    rows = {"session": ["a", "b", "c"], "user": [None, "u", None], "item": ["x", "y", "z"]}
    frame = pl.DataFrame(rows | {"ts": [NOW - 9 * DAY + number * HOUR for number in range(3)]})
    log = read_frame(frame, Settings())
    again = pl.concat(islice(repeated(log, frame["ts"][1], NOW), 2))
    assert again.select("session", "user", pl.col("ts") - NOW, "first_seen").rows() == [
        ("b-1", "u-1", 0, 0),
        ("c-1", "", HOUR, 0),
        ("b-2", "u-2", HOUR + 1, 0),
        ("c-2", "", 2 * HOUR + 1, 0),
    ]
