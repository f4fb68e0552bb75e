"""Each rule, in a file of each format and on a topic."""

import json
from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from willbuy.ingest.decoding import Decoder
from willbuy.ingest.files.reader import read_unchecked
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.settings import Settings

T = 1_710_410_400_000
VIEW = {"session_id": "s", "event_time": T, "product_id": "i", "event_type": "view"}
DECODER = Decoder(Settings())


def decode(*records, topic="clicks", **settings):
    decoder = Decoder(Settings(**settings)) if settings else DECODER
    return decoder.decode([each and json.dumps(each).encode() for each in records], topic)


@pytest.fixture(params=["topic", "jsonl", "csv", "parquet"])
def read(request, tmp_path):
    """Give the named columns of the events, what was ignored, and what was emptied."""

    def read(records, *columns, **settings):
        if request.param == "topic":
            result = decode(*records, **settings)
            assert not result.rejects
            return result.events.to_frame()[columns].rows(), result.ignored_types, result.emptied
        table, path = pl.DataFrame(records), tmp_path / f"events.{request.param}"
        getattr(table, f"write_{request.param.replace('jsonl', 'ndjson')}")(path)
        log = read_unchecked([path], Settings(**settings))
        assert not log.details.bad
        return pl.concat(log.frames())[columns].rows(), log.details.ignored, log.details.emptied

    return read


def test_a_missing_type_is_no_click(read):
    records = [VIEW, VIEW | {"event_type": None}, VIEW | {"event_type": ""}]
    assert read(records, "kind") == ([(CLICK,)], {"(no type)": 2}, {})


def test_in_our_own_shape_a_missing_type_is_a_click(read):
    own = {"session": "s", "ts": T, "item": "i"}
    assert read([own | {"type": "cart"}, own], "kind")[0] == [(CART,), (CLICK,)]


def test_a_topic_has_types_if_it_is_the_only_one_or_a_setting_says_so():
    untyped = {"session_id": "s", "event_time": T, "product_id": "i"}
    assert len(decode(untyped).events) == 1
    for settings in ({"type_field": "what"}, {"buys_topic": "clicks"}, {"click_types": "pv"}):
        assert decode(untyped, **settings).ignored_types == {"(no type)": 1}
    assert decode(untyped, topic="buys", type_field="what").events.rows["kind"].tolist() == [BUY]


@pytest.mark.parametrize("none", ["", " ", "(not set)", "undefined", "null", "None", "-1", "NaN"])
def test_a_placeholder_gives_way_to_the_next_name_record_by_record(read, none):
    records = [VIEW | {"sku": "k", "user_id": none}, VIEW | {"product_id": none, "sku": " k\xa0"}]
    assert read(records, "item", "user")[0] == [("i", ""), ("k", "")]


def test_a_shop_may_add_placeholders_and_guests_are_no_user(read):
    records = [VIEW | {"user_id": user, "product_id": "0"} for user in ("nobody", "0", "00")]
    found = read(records, "user", "item", placeholders="nobody")[0]
    assert found == [("", "0"), ("", "0"), ("00", "0")]


def test_a_value_that_is_not_essential_never_costs_the_event(read):
    bad = {"price": "199 kr", "quantity": "NaN", "user": "u" * 513, "first_seen": "long ago"}
    records = [VIEW | bad, VIEW | {"price": "1.234,50 €", "visit_number": -1}]
    assert read(records, "price", "user") == (
        [(0, ""), (1234.5, "")],
        {},
        Counter([*bad, "visit_number"]),
    )


def test_rows_that_every_export_has_are_counted_apart(read):
    buy = VIEW | {"event_type": "purchase", "session_id": None, "user_id": "u"}
    records = [
        VIEW | {"user_id": "u"},
        VIEW | {"session_id": None},
        VIEW | {"product_id": None},
        buy,
    ]
    found, ignored, _ = read(records, "session", "user", "kind")
    assert found == [("s", "u", CLICK), ("", "u", BUY)]
    assert ignored == {"(no visitor id)": 1, "(no item)": 1}


def test_tombstones_and_nan_are_no_faults():
    result = decode(None, VIEW | {"brand": float("nan"), "price": float("inf")})
    assert (len(result.events), result.rejects) == (1, [])
    assert (result.ignored_types, result.emptied) == ({"(tombstone)": 1}, {"price": 1})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(CLICK, 2), (CLICK, 2)]),
        ({"click_types": "view"}, [(CLICK, 2)]),
        ({"ignored_types": "click", "price_field": "none"}, [(CLICK, 0)]),
        ({"price_field": "net"}, [(CLICK, 1), (CLICK, 0)]),
    ],
)
def test_settings_switch_off_our_own_names_too(read, settings, expected):
    records = [VIEW | {"price": 2, "net": 1}, VIEW | {"event_type": "click", "price": 2}]
    assert read(records, "kind", "price", **settings)[0] == expected


def test_an_element_with_a_time_is_an_event_but_an_orders_line_keeps_the_orders_type():
    events = [{"sku": 1, "ts": T, "type": "view"}, {"sku": 2, "ts": T + 1, "type": "order"}]
    session = {"session_id": "s", "time": T - 9, "items": [*events, {"ts": T, "type": "rated"}]}
    order = VIEW | {"event_type": "order"}
    result = decode(
        session, order | {"line_items": [{"sku": 3, "type": "physical"}, {"sku": None}]}
    )
    found = result.events.to_frame()["item", "ts", "kind"].rows()
    assert found == [("1", T, CLICK), ("2", T + 1, BUY), ("3", T, BUY)]
    assert result.ignored_types == {"rated": 1, "(no item)": 1}


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("https://Shop.example/ÄPFEL/Rot?email=a@b.example", "/äpfel/rot"),
        ("https://me:secret@shop.example", "/"),
        ("/cart;jsessionid=1#" + "x" * 600, "/cart"),
        ("/go?to=https://other.example/a", "/go"),
    ],
)
def test_a_page_is_kept_in_lower_case_and_without_what_may_be_personal(url, page):
    assert decode(VIEW | {"page": url}).events.texts("page") == [page]


@given(st.integers(-(10**7), 10**7).filter(lambda cents: cents % 100))
def test_every_way_to_write_an_amount_gives_its_value(cents):
    amount = cents / 100
    english = f"{amount:,.2f}"
    german = english.translate(str.maketrans(",.", ".,"))
    forms = [amount, f"{amount:e}" if abs(cents) < 10**7 else amount, f"${english}", f"{german} €"]
    forms += [f"CHF {english.replace(',', '’')}", german.replace(".", " ") + " EUR"]
    prices = decode(*(VIEW | {"price": form} for form in forms)).events.rows["price"]
    assert prices.tolist() == pytest.approx([amount] * len(forms))


def test_a_field_of_ids_taken_for_the_type_does_not_fill_memory():
    result = decode(*(VIEW | {"event_type": f"id{number}"} for number in range(1000)))
    assert result.ignored == 1000 and len(result.ignored_types) <= 101


def test_an_elements_id_is_its_item_but_for_a_line_items_own():
    order = {"session_id": "s", "time": T, "type": "order"}
    result = decode(order | {"products": [{"id": 1}]}, order | {"line_items": [{"id": 2}, 3]})
    assert (result.events.texts("item"), result.ignored_types) == (["1", "3"], {"(no item)": 1})
