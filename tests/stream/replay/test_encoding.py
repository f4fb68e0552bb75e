import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from willbuy.engine.sessions.events import TABLE
from willbuy.ingest.decoding import Decoder
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.settings import Settings
from willbuy.stream.replay.encoding import by_topic, check_readable, encode

TS = 1396867869277
ids = st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1) | st.sampled_from(
    ['a,"user":null', 'a\\","user":null', "a,", "007"]
)
times, optional = st.integers(TS, 2 * TS), ids | st.just("")
amounts = st.floats(0, 2**20, width=32)
clicks = st.tuples(
    ids, ids, optional, optional, times, st.sampled_from([CLICK, CART]), st.booleans()
).map(lambda row: (*row, 0, 0))
buys = st.tuples(
    ids, ids, st.just(""), optional, times, st.just(BUY), st.just(True), amounts, amounts
)


def table(*rows):
    return pl.DataFrame(rows, TABLE, orient="row")


EVERY_KIND = table(
    ("7", "42", "", "", TS, CLICK, False, 0, 0),
    ("7", "42", "S", "ann", TS, CART, True, 0, 0),
    ("7", "42", "", "", TS, BUY, True, 19.99, 2),
)


def test_messages_hold_only_the_fields_that_say_something():
    common = {"session": "7", "ts": "2014-04-07T10:51:09.277Z", "item": "42"}
    assert list(map(json.loads, encode(EVERY_KIND, "clicks"))) == [
        common | {"labelled": False},
        common | {"category": "S", "user": "ann", "type": "cart"},
        common | {"price": 19.99, "quantity": 2, "type": "buy"},
    ]


@given(st.lists(clicks | buys, min_size=1), st.sampled_from(["clicks", "buys"]))
def test_a_worker_reads_back_what_was_written(rows, buys_topic):
    settings = Settings(buys_topic=buys_topic)
    parts = by_topic(table(*rows), settings)
    assert sum(map(len, parts.values())) == len(rows)
    for topic, events in parts.items():
        decoded = Decoder(settings).decode(encode(events, topic), topic)
        assert decoded.events.to_frame().rows() == events.rows()


@pytest.mark.parametrize("clash", [{"item_field": "category"}, {"buy_types": "cart"}])
def test_only_a_mapping_that_changes_our_own_names_is_refused(clash):
    check_readable(EVERY_KIND, Settings(item_field="product.sku", buy_types="paid"))
    with pytest.raises(WillbuyError, match="would misread"):
        check_readable(EVERY_KIND, Settings(**clash))
