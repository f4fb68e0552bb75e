"""Records from confluent-kafka's own serializers, with a stand-in for the registry."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.ingest.registry_stand_in import LOGIN, running_registry
from tests.ingest.test_json_scanner import damaged
from willbuy.ingest.decoding import Decoder
from willbuy.ingest.registry import RegistryUnavailable, SchemasNeeded
from willbuy.schemas.settings import Settings

T = 1_710_410_400_000
CONTEXT = SerializationContext("clicks", MessageField.VALUE)
PLAIN = {"session": "s", "ts": T, "item": 42}


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


LINE = record("Line", sku={"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 9})
ORDER = record(
    "Order",
    sessionId=["null", "string"],
    time={"type": "long", "logicalType": "timestamp-millis"},
    items={"type": "array", "items": LINE},
)
ORDERED = {
    "sessionId": "s",
    "time": datetime.fromtimestamp(T / 1000, UTC),
    "items": [{"sku": Decimal(42)}, {"sku": Decimal(10**18)}],
}


@pytest.fixture
def registry():
    with running_registry() as server:
        server.client = SchemaRegistryClient(
            {"url": server.url, "basic.auth.user.info": "ann:se:same"}
        )
        server.decoder = Decoder(Settings(schema_registry=server.url, **LOGIN))
        yield server


def decoded(registry, *values):
    with pytest.raises(SchemasNeeded):
        registry.decoder.decode([*values], "clicks")
    registry.decoder.fetch_schemas()
    return registry.decoder.decode([*values], "clicks")


def avro(registry, schema, value):
    return AvroSerializer(registry.client, json.dumps(schema))(value, CONTEXT)


def framed(registry, schema, body):
    registry.schemas.append(schema)
    return len(registry.schemas).to_bytes(5) + body


def test_avro_and_json_with_a_header_are_read_beside_plain_json(registry):
    as_json = JSONSerializer('{"title": "Click", "type": "object"}', registry.client)
    values = avro(registry, ORDER, ORDERED), as_json(PLAIN, CONTEXT), json.dumps(PLAIN).encode()
    result = decoded(registry, *values, None)
    found = result.events.to_frame()["session", "ts", "item"].rows()
    assert found == [("s", T, item) for item in ("42", str(10**18), "42", "42")]
    assert (result.records.tolist(), result.rejects, result.ignored) == ([0, 0, 1, 2], [], 1)


def test_a_schema_may_refer_to_another(registry):
    body = avro(registry, ORDER, ORDERED)[5:]
    framed(registry, {"schema": json.dumps(LINE)}, b"")
    registry.subjects["line"] = len(registry.schemas)
    order = json.dumps(ORDER).replace(json.dumps(LINE), '"Line"')
    schema = {"schema": order, "references": [{"name": "Line", "subject": "line", "version": 1}]}
    assert len(decoded(registry, framed(registry, schema, body)).events) == 2


def test_a_registry_that_is_down_makes_records_wait_and_rejects_none(registry):
    value, registry.is_down = avro(registry, ORDER, ORDERED), True
    with pytest.raises(RegistryUnavailable, match="503"):
        decoded(registry, value)
    registry.is_down = False
    assert len(decoded(registry, value).events) == 2
    registry.is_down = True
    assert len(registry.decoder.decode([value], "clicks").events) == 2


def test_a_refused_login_is_named_without_its_password(registry):
    url = registry.url.replace("//", "//ann:wrong@")
    registry.decoder = Decoder(Settings(schema_registry=url))
    with pytest.raises(RegistryUnavailable, match=r"401.*--schema-registry-username") as raised:
        decoded(registry, avro(registry, ORDER, ORDERED))
    assert "wrong" not in str(raised.value)


def test_what_cannot_be_read_is_rejected_by_name(registry):
    chain = {"schema": json.dumps(record("Chain", next=["null", "Chain"]))}
    values = [
        avro(registry, ORDER, ORDERED)[:-3],
        framed(
            registry, {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"}, b"\0\x0a\x017"
        ),
        framed(registry, {"schema": "{"}, b""),
        framed(registry, chain, b"\x02" * 500_000 + b"\0"),
        (99).to_bytes(5) + b"{}",
    ]
    rejects = decoded(registry, *values).rejects
    assert [cause for _, cause, _ in rejects] == ["avro", "protobuf", "avro", "avro", "avro"]
    assert "no schema 99" in rejects[-1][2]


def test_damaged_avro_gives_events_or_rejects(registry):
    value, random = avro(registry, ORDER, ORDERED), np.random.default_rng(0)
    pieces = [
        b"",
        b"\xff" * 9 + b"\x01",
        b"\xfe\xff\xff\xff\x7f",
        *(bytes([n]) for n in range(256)),
    ]
    batch = [value[:5] + damaged(value[5:], random, pieces) for _ in range(5000)]
    result = decoded(registry, *batch)
    assert len(result.events) and len(result.rejects) > 1000
    assert len(set(result.records)) + len(result.rejects) + result.ignored >= len(batch)
