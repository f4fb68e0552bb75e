"""The scanner against its slow twin, the standard library's parser."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.ingest.tracked_shop import WRITERS, values
from willbuy.ingest.decoding import Decoder
from willbuy.schemas.settings import Settings

DECODER = Decoder(Settings(session_field="a.b", time_field="t", item_field="i", items_field="l"))
TEXTS = st.text(st.characters(min_codepoint=1, codec="utf-8")).map("<{}>".format)
NOISE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('xy"\\é'), inner, max_size=3)
    ),
    max_leaves=6,
)
PIECES = [*(bytes([byte]) for byte in b'{}[],:"\\ 0-.eEu\t\0'), b"null", b"\\ud83d", b"1e5", b""]


@given(TEXTS, st.lists(TEXTS, min_size=1, max_size=3), NOISE, st.booleans(), st.booleans())
def test_values_come_out_as_they_went_in_whatever_lies_around_them(
    session, items, noise, as_ascii, embedded
):
    def written(value, **options):
        return json.dumps(value, ensure_ascii=as_ascii, **options)

    inner, lines = {"x": noise, "b": session}, [{"y": noise, "i": item} for item in items]
    if embedded:
        inner, lines = written(inner), written(lines)
    record = {"x": noise, "a": inner, "l": lines, "t": 1_700_000_000, "y": noise}
    events = DECODER.decode([written(record, indent=as_ascii or None).encode()], "clicks").events
    assert (events.texts("session"), events.texts("item")) == ([session] * len(items), items)


def damaged(value, random, pieces):
    content = bytearray(value)
    for _ in range(random.integers(1, 4)):
        at = random.integers(len(content))
        content[at : at + random.integers(3)] = pieces[random.integers(len(pieces))]
    return bytes(content)


def is_json_object(value):
    try:
        return type(json.loads(value.decode())) is dict
    except ValueError:
        return False


def fuzz(writer, size):
    random, sound = np.random.default_rng(0), values(WRITERS[writer])
    batch = [damaged(sound[at % len(sound)], random, PIECES) for at in range(size)]
    decoded = Decoder(Settings(tracker=writer.removesuffix("_tsv"))).decode(batch, "clicks")
    rejected = {at: cause for at, cause, _ in decoded.rejects}
    assert len(rejected) == len(decoded.rejects) and not rejected.keys() & set(decoded.records)
    assert (
        len(decoded.events.to_frame())
        and len(set(decoded.records)) + len(rejected) + decoded.ignored >= size
    )
    if writer != "snowplow_tsv":
        broken = {at for at, cause in rejected.items() if cause in ("json", "avro", "protobuf")}
        assert broken == {at for at, value in enumerate(batch) if not is_json_object(value)}


@pytest.mark.parametrize("writer", WRITERS)
def test_of_damaged_records_just_those_that_are_no_json_are_called_so(writer):
    fuzz(writer, 3000)


@pytest.mark.soak
@pytest.mark.parametrize("writer", WRITERS)
def test_the_same_holds_for_many_more(writer):
    fuzz(writer, 100_000)


@examples(max_examples=200)
@given(st.binary(min_size=1, max_size=5))
def test_an_id_is_kept_only_if_it_is_utf8(raw):
    raw = b"<%s>" % raw.translate(None, bytes(range(32)) + b'"\\')
    decoded = DECODER.decode([b'{"a":{"b":1},"t":1700000000,"i":"%s"}' % raw], "clicks")
    if raw.decode(errors="ignore").encode() == raw:
        assert decoded.events.texts("item") == [raw.decode()]
    else:
        assert decoded.rejects[0][1] == "encoding"
