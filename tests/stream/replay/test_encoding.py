import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from willbuy.engine.sessions.events import TABLE
from willbuy.ingest.decoding import Decoder
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CHECKOUT, CLICK, FIELDS, IDENTIFY, PAGE, UNCART
from willbuy.schemas.settings import Settings
from willbuy.schemas.trackers import TRACKERS
from willbuy.stream.replay.encoding import by_topic, check_readable, encode

TS = 1396867869277
# The brackets keep an id from being padding or a placeholder, which no reader lets through.
ids = st.text(st.characters(min_codepoint=1, codec="utf-8")).map("[{}]".format) | st.sampled_from(
    ['a,"user":null', 'a\\","user":null', "a,", "007"]
)
times, optional = st.integers(TS, 2 * TS), ids | st.just("")
amounts = st.floats(0, 2**20, width=32)
ABSENT = {field.name: {"text": "", "flag": True}.get(field.type, 0) for field in FIELDS}
common = {"session": ids, "ts": times}
context = {"user": optional, "page": st.just("/a b"), "source": optional, "first_seen": times}
context |= {"visit_number": st.integers(0, 99)}
of_item = {"item": ids, "price": amounts, "quantity": amounts}
clicks = st.fixed_dictionaries(
    common | of_item | {"kind": st.sampled_from([CLICK, CART, UNCART])},
    optional=context | {"category": optional, "labelled": st.booleans()},
)
buys = st.fixed_dictionaries(common | of_item | {"kind": st.just(BUY)}, optional=context)
buys |= st.fixed_dictionaries({"user": ids, "ts": times, "item": ids, "kind": st.just(BUY)})
others = st.fixed_dictionaries(
    common | {"user": ids, "kind": st.sampled_from([CHECKOUT, PAGE, IDENTIFY])}
)


def table(*rows):
    return pl.DataFrame([ABSENT | row for row in rows], TABLE)


DECODERS = [Decoder(Settings(buys_topic="clicks"))]
DECODERS += [Decoder(Settings(tracker=name)) for name in ("", *TRACKERS)]
EVENT = {"session": "7", "item": "42", "ts": TS}
EVERY_KIND = table(
    EVENT | {"kind": CLICK, "labelled": False},
    EVENT | {"kind": CART, "category": "S", "user": "ann"},
    EVENT | {"kind": BUY, "price": 19.99, "quantity": 2},
)


def test_messages_hold_only_the_fields_that_say_something():
    common = {"session": "7", "ts": "2014-04-07T10:51:09.277Z", "item": "42"}
    assert list(map(json.loads, encode(EVERY_KIND, "clicks"))) == [
        common | {"labelled": False},
        common | {"category": "S", "user": "ann", "type": "cart"},
        common | {"price": 19.99, "quantity": 2, "type": "buy"},
    ]


@given(st.lists(clicks | buys | others, min_size=1), st.sampled_from(DECODERS))
def test_a_worker_reads_back_what_was_written(rows, decoder):
    settings = decoder.mapping.settings
    parts = by_topic(table(*rows), settings)
    assert sum(map(len, parts.values())) == len(rows)
    for topic, events in parts.items():
        decoded = decoder.decode(encode(events, topic), topic)
        assert decoded.events.to_frame().rows() == events.rows()


@pytest.mark.parametrize("clash", [{"item_field": "category"}, {"buy_types": "cart"}])
def test_only_a_mapping_that_changes_our_own_names_is_refused(clash):
    check_readable(EVERY_KIND, Settings(item_field="product.sku", buy_types="paid"))
    with pytest.raises(WillbuyError, match="would misread"):
        check_readable(EVERY_KIND, Settings(**clash))
