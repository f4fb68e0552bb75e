import itertools
import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from willbuy.ingest.decoding import Decoder
from willbuy.schemas.events import BUY, FIELDS, KINDS, READ_ONLY_FIELDS
from willbuy.schemas.published import MESSAGES, json_schema
from willbuy.schemas.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("topic", MESSAGES)
def test_the_published_schema_is_current(topic):
    published = (DOCS / "schemas" / f"{topic}.json").read_text("utf-8")
    assert published == json_schema(topic), "Run `willbuy schemas docs/schemas`."


@pytest.mark.parametrize("topic", MESSAGES)
def test_the_manuals_example_fits_the_schema(topic):
    manual = (DOCS / "messages.md").read_text("utf-8")
    example = re.search(f"(?s)## {topic}\n.*?```json\n(.*?)```", manual)[1]
    validator = jsonschema.Draft202012Validator(json.loads(json_schema(topic)))
    assert validator.is_valid(json.loads(example))
    assert not validator.is_valid({})
    if topic in ("clicks", "buys"):
        assert len(Decoder(Settings()).decode([example.encode()], topic).events) == 1


def test_the_manual_lists_every_usual_name():
    manual = (DOCS / "input.md").read_text("utf-8")
    usual = [f"{each.name} {each.usual_names}" for each in FIELDS + READ_ONLY_FIELDS]
    for names in usual + [f"{kind.name} {kind.usual_types}" for kind in KINDS]:
        assert ", ".join(f"`{name}`" for name in names.split()) in manual


@pytest.mark.parametrize("topic", ["clicks", "buys"])
def test_an_input_schema_allows_just_what_the_decoder_takes(topic):
    validator = jsonschema.Draft202012Validator(json.loads(json_schema(topic)))
    decoder, kinds = Decoder(Settings()), [k for k in KINDS if (k.code == BUY) == (topic == "buys")]
    for kind, *ids in itertools.product(kinds, *[("a", None)] * 3):
        message = dict(zip(("session", "user", "item"), ids, strict=True))
        message |= {"ts": 1_700_000_000_000, "type": kind.name}
        decoded = decoder.decode([json.dumps(message).encode()], topic)
        assert validator.is_valid(message) == bool(len(decoded.events)), message


def test_the_manuals_order_is_read_with_the_manuals_settings():
    manual = (DOCS / "input.md").read_text("utf-8")
    order, toml = (re.search(f"(?s)```{kind}\n(.*?)```", manual)[1] for kind in ("json", "toml"))
    events = Decoder(Settings(**tomllib.loads(toml))).decode([order.encode()], "clicks").events
    assert events.to_frame()["session", "item", "kind"].rows() == [
        ("a1", "42", BUY),
        ("a1", "43", BUY),
    ]
