import asyncio
import json

import confluent_kafka
import polars as pl
import pytest
from aiokafka import TopicPartition
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from willbuy.engine.sessions.events import Events
from willbuy.ingest.decoding import Decoder
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka import clients as kafka
from willbuy.stream.kafka.topics import Topic, ensure_topics

T = 1_396_867_869_277
CLICKED = {"session": "7", "ts": "2014-04-07T10:51:09.277Z", "item": "42"}


def value(message):
    return json.dumps(message).encode() if isinstance(message, dict) else message


def decode(*messages, topic="clicks", **settings):
    return Decoder(Settings(**settings)).decode(list(map(value, messages)), topic)


def table(decoded, *columns):
    return decoded.events.to_frame()[columns].rows()


def test_our_own_messages_give_their_events():
    cart = {"session": 7, "ts": T, "item": "007", "type": "cart", "user": 2**70, "labelled": False}
    columns = "session", "item", "category", "user", "ts", "kind", "labelled"
    assert table(decode(CLICKED | {"category": 3}, cart), *columns) == [
        ("7", "42", "3", "", T, CLICK, True),
        ("7", "007", "", str(2**70), T, CART, False),
    ]
    buy = decode(CLICKED | {"price": 2.5, "quantity": 2}, topic="buys")
    assert table(buy, "kind", "price", "quantity") == [(BUY, 2.5, 2)]


def test_an_empty_batch_gives_nothing():
    assert (len(decode().events), decode().rejects) == (0, [])


def test_one_topic_carries_every_kind_and_other_types_are_ignored():
    types = ("view_item", "scroll", "add_to_cart", "Purchase", None)
    messages = [CLICKED | {"type": each} for each in types] + [{"type": "rated"}]
    decoded = decode(*messages, topic="buys", clicks_topic="all", buys_topic="all")
    assert table(decoded, "kind") == [(CLICK,), (CART,), (BUY,), (CLICK,)]
    assert (decoded.records.tolist(), decoded.ignored, decoded.rejects) == ([0, 2, 3, 4], 2, [])


@pytest.mark.parametrize("item_field", ["product.code", "order.lines.product.code"])
def test_dotted_paths_and_an_array_of_items_are_followed(item_field):
    lines = [{"product": {"code": "a"}, "qty": 2}, {"product": {"code": 5}}]
    order = {"context": {"visit": "v"}, "at": T, "what": "paid", "order": {"lines": lines}}
    names = {"session_field": "context.visit", "time_field": "at", "type_field": "what"}
    names |= {"items_field": "order.lines", "item_field": item_field, "buy_types": "paid"}
    decoded = decode(CLICKED, order, CLICKED, **names)
    assert decoded.records.tolist() == [0, 1, 1, 2]
    events = table(decoded, "session", "item", "kind", "quantity")
    assert events[:3] == [("7", "42", CLICK, 0), ("v", "a", BUY, 2), ("v", "5", BUY, 0)]


def test_a_setting_may_give_one_of_our_names_another_role():
    assert table(decode(CLICKED | {"user": "u"}, session_field="user"), "session") == [("u",)]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"", "empty"),
        (b'{"session":', "json"),
        (b"[1]", "json"),
        (value(CLICKED).replace(b"42", b"\xff"), "encoding"),
        (value(CLICKED) * 2, "json"),
        (b"\0\0\0\0\x07\x027\x0442", "avro"),
        (b"\0\0\0\0\x07\0\x0a\x017", "protobuf"),
        (b"\x0a\x017\x12\x0242", "protobuf"),
        ({"ts": T, "item": 1}, "missing_field"),
        (CLICKED | {"item": ""}, "missing_field"),
        (CLICKED | {"items": [1, {"name": "no id"}]}, "missing_field"),
        (CLICKED | {"item": True}, "wrong_type"),
        (CLICKED | {"item": 1.5}, "wrong_type"),
        (CLICKED | {"item": 2e18}, "wrong_type"),
        (CLICKED | {"session": {"a": 1}}, "wrong_type"),
        (CLICKED | {"type": ["view"]}, "wrong_type"),
        (CLICKED | {"labelled": "perhaps"}, "wrong_type"),
        (CLICKED | {"ts": "yesterday"}, "bad_time"),
        (CLICKED | {"ts": "0001-01-01T00:00:00+14:00"}, "bad_time"),
        (CLICKED | {"ts": 10**30}, "bad_time"),
        (CLICKED | {"ts": "01/02/2020 10:00"}, "ambiguous_date"),
        (CLICKED | {"item": "a\0b"}, "bad_id"),
        (CLICKED | {"item": "é" * 257}, "too_long"),
        (CLICKED | {"items": [1] * 1001}, "too_many_items"),
        (CLICKED | {"note": "x" * 2**20}, "too_large"),
        (value(CLICKED) + b" " * 2**20, "too_large"),
        (CLICKED | {"note": json.loads("[" * 32 + "]" * 32)}, "too_deep"),
        (b'{"a":' + b"[" * 500_000, "too_deep"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_record_is_rejected_with_its_cause_and_the_rest_go_on(bad, cause):
    decoded = decode(CLICKED, bad, CLICKED)
    assert [reject[:2] for reject in decoded.rejects] == [(1, cause)]
    assert decoded.records.tolist() == [0, 2]


def test_a_huge_id_is_not_copied_to_every_item_of_its_order():
    order = CLICKED | {"session": "s" * 900_000, "user": [0] * 9000, "items": [1] * 1000}
    assert len(decode(order).rejects) == 1


def test_records_at_the_limits_are_taken():
    deep = CLICKED | {"note": json.loads("[" * 31 + "]" * 31)}
    assert not decode(deep, CLICKED | {"item": "é" * 256}, CLICKED | {"items": [1] * 1000}).rejects


DECODERS = {carts: Decoder(Settings(carts=carts)) for carts in (True, False)}
JUNK = st.sampled_from(
    [None, True, 1.5, 7.0, -3, 2**64, "", "\0", "\0\0x", [], {"a": 1}, "é" * 200]
)
IDS = st.text(max_size=3) | st.integers(0, 2**63) | JUNK
TIMES = st.one_of(
    st.sampled_from([T, T // 1000, T * 1000, T / 1000, str(T), "2014-04-07T10:51:09.2779996Z"]),
    st.integers(0, 10**19),
    st.datetimes(timezones=st.none() | st.timezones()).map(lambda moment: moment.isoformat()),
    st.from_regex(
        r"2014-04-07[Tt ]10:51:[56]0(\.[09]{1,9})?([Zz]|[+-][012][04]:?[36]0)?", fullmatch=True
    ),
)
OPTIONAL = {
    "category": IDS,
    "user": IDS,
    "type": st.sampled_from(["cart", "buy", "click", "View", "other"]) | JUNK,
    "labelled": st.booleans() | JUNK,
    "price": st.floats(allow_nan=False, allow_infinity=False) | JUNK,
    "quantity": st.integers() | st.just("1,5"),
}
REQUIRED = {"session": st.just("s") | IDS, "ts": st.just(T) | TIMES, "item": st.just(1) | IDS}
EXTRAS = {"Session": IDS, "event": OPTIONAL["type"], "items": st.lists(IDS, max_size=3)}
VALUES = st.one_of(
    st.fixed_dictionaries(REQUIRED, optional=OPTIONAL).map(value),
    st.fixed_dictionaries(REQUIRED, optional=OPTIONAL | EXTRAS).map(value),
    st.binary(max_size=9),
)


@examples(max_examples=100)
@given(st.lists(VALUES, min_size=1, max_size=5), st.sampled_from(["clicks", "buys"]), st.booleans())
def test_a_batch_gives_what_each_of_its_records_gives_alone(values, topic, carts):
    decoder = DECODERS[carts]
    decoded, alone = (
        decoder.decode(values, topic),
        [decoder.decode([each], topic) for each in values],
    )
    assert decoded.events.to_frame().rows() == [
        row for each in alone for row in each.events.to_frame().rows()
    ]
    assert decoded.records.tolist() == [at for at, each in enumerate(alone) for _ in each.records]
    assert decoded.rejects == [
        (at, *why) for at, each in enumerate(alone) for _, *why in each.rejects
    ]
    assert decoded.ignored == sum(each.ignored for each in alone)
    for each in alone:
        assert len(each.events) or each.ignored or each.rejects
        assert len(each.rejects) <= 1 and not (each.rejects and (len(each.events) or each.ignored))


def test_a_real_export_gives_the_same_events_as_a_file_and_on_a_topic(real_data):
    path = real_data / "electronics/events.csv"
    values = pl.read_csv(path).write_ndjson().encode().splitlines()
    decoded = Decoder(Settings()).decode(values, "clicks")
    from_file = Events.concat(list(read_log([path], Settings()).chunks()))
    assert decoded.events.pack().rows.tobytes() == from_file.rows.tobytes()


def test_every_codec_of_another_client_is_read_and_aborted_records_are_not(settings):
    topic, codecs = settings.topic("clicks"), ["none", "gzip", "snappy", "lz4", "zstd"]
    asyncio.run(ensure_topics(settings, {topic: Topic(1)}))
    for codec in codecs:
        options = {"transactional.id": topic + codec, "compression.type": codec, "linger.ms": 50}
        producer = confluent_kafka.Producer({"bootstrap.servers": settings.brokers} | options)
        producer.init_transactions(60)
        for item in (codec, "aborted"):
            producer.begin_transaction()
            for _ in range(20):  # One record would not be worth compressing.
                producer.produce(topic, value(CLICKED | {"item": item}))
            producer.flush()
            (producer.abort_transaction if item == "aborted" else producer.commit_transaction)(60)

    async def read():
        async with kafka.consumer(settings) as reader:
            reader.assign(partitions := [TopicPartition(topic, 0)])
            batches = kafka.read_until(reader, await reader.end_offsets(partitions))
            return [record.value async for batch in batches for record in batch]

    items = decode(*asyncio.run(read())).events.texts("item")
    assert items == [codec for codec in codecs for _ in range(20)]
