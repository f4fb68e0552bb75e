"""Records with a schema registry's header: a zero, a schema's id, and then Avro or JSON."""

import base64
import functools
import io
import json
import ssl
import time
import urllib.request
from collections.abc import Callable, Sequence
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit

import msgspec

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import MAX_RECORD_BYTES
from willbuy.schemas.settings import Settings

_HEADER_BYTES = 5
_TIMEOUT_SECONDS = 10
_ASK_AGAIN_SECONDS = 300  # An id that the registry lacks may be given out later.
_MAX_SCHEMA_BYTES = 2**24
_NO_SUCH_SCHEMA = 40403
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


class SchemasNeeded(WillbuyError):
    """The values use schemas that are not here yet. Call `fetch_schemas`, and decode again."""


class RegistryUnavailable(WillbuyError):
    """The registry gave no answer to go by. The records must wait for one."""


class Refusal(NamedTuple):
    cause: str
    detail: str


_Reader = Callable[[bytes], bytes | Refusal]


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_Reference] = []


class SchemaRegistry:
    def __init__(self, settings: Settings) -> None:
        url = urlsplit(settings.schema_registry)
        self._url = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl().rstrip("/")
        user = settings.schema_registry_username or unquote(url.username or "")
        password = settings.schema_registry_password or unquote(url.password or "")
        self._login = base64.b64encode(f"{user}:{password}".encode()).decode() if user else ""
        self._ca_file = settings.ssl_cafile
        self._readers: dict[bytes, _Reader] = {}  # by header
        self._unknown: dict[bytes, float] = {}  # when to ask again, by header
        self._needed: set[bytes] = set()

    def as_json(self, values: Sequence[bytes]) -> tuple[list[bytes], dict[int, Refusal]]:
        """Rewrite the values that have a header. One that is refused becomes empty."""
        now = time.monotonic()
        for header in [header for header, until in self._unknown.items() if until < now]:
            del self._unknown[header], self._readers[header]
        headers = {
            at: value[:_HEADER_BYTES]
            for at, value in enumerate(values)
            if _HEADER_BYTES <= len(value) <= MAX_RECORD_BYTES and not value[0]
        }
        if needed := set(headers.values()) - self._readers.keys():
            self._needed |= needed
            raise SchemasNeeded(f"{len(needed)} schemas must be fetched from {self._url} first.")
        rewritten, refusals = list(values), {}
        for at, header in headers.items():
            if isinstance(read := self._readers[header](values[at][_HEADER_BYTES:]), Refusal):
                refusals[at], read = read, b""
            rewritten[at] = read
        return rewritten, refusals

    def fetch(self) -> None:
        """Fetch the schemas that were needed. This blocks."""
        for header in sorted(self._needed):
            number = int.from_bytes(header)
            if schema := self._get(f"/schemas/ids/{number}"):
                self._readers[header] = self._reader(schema, number)
            else:
                self._readers[header] = _refusing("avro", f"The registry has no schema {number}.")
                self._unknown[header] = time.monotonic() + _ASK_AGAIN_SECONDS
            self._needed.discard(header)

    def _reader(self, schema: _Schema, number: int) -> _Reader:
        if schema.schema_type == "JSON":
            return bytes
        if schema.schema_type != "AVRO":
            return _refusing(
                "protobuf", "The record is Protobuf, which is not read. Send JSON or Avro."
            )
        from fastavro import parse_schema  # It is slow to import, and few shops need it.
        from fastavro.schema import SchemaParseException

        named: dict[str, Any] = {}
        try:
            for each in self._with_references(schema, set()):
                parsed = parse_schema(json.loads(each.schema), named)
        except (SchemaParseException, ValueError, TypeError, KeyError, RecursionError) as error:
            return _refusing("avro", f"Schema {number} is not valid Avro: {error}.")
        return functools.partial(_read_avro, _avro_reader(named), parsed, number)

    def _with_references(self, schema: _Schema, seen: set[str]) -> list[_Schema]:
        """List the schemas that one refers to, each after those that it needs, and then itself."""
        schemas = []
        for each in schema.references:
            path = f"/subjects/{quote(each.subject, safe='')}/versions/{each.version}"
            if path not in seen:
                seen.add(path)
                if other := self._get(f"{path}?deleted=true"):
                    schemas += self._with_references(other, seen)
        return [*schemas, schema]

    def _get(self, path: str) -> _Schema | None:
        """Give None only if the registry itself says that there is no such schema."""
        request = urllib.request.Request(self._url + path)
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        try:
            context = ssl.create_default_context() if self._url.startswith("https") else None
            if context and self._ca_file:
                context.load_verify_locations(self._ca_file)
            try:
                with urllib.request.urlopen(
                    request, timeout=_TIMEOUT_SECONDS, context=context
                ) as answer:
                    return msgspec.json.decode(answer.read(_MAX_SCHEMA_BYTES), type=_Schema)
            except HTTPError as error:
                with error:
                    if error.code == 404 and str(_NO_SUCH_SCHEMA).encode() in error.read(1000):
                        return None
                raise
        except (OSError, HTTPException, ValueError) as error:
            advice = "Check --schema-registry."
            if isinstance(error, HTTPError) and error.code in (401, 403):
                advice = "Check --schema-registry-username and its password."
            raise RegistryUnavailable(
                f"The schema registry at {self._url} gave no schema: {error}. {advice}"
            ) from None


def _refusing(cause: str, detail: str) -> _Reader:
    return lambda _: Refusal(cause, detail)


def _avro_reader(named: dict[str, Any]) -> Callable[..., Any]:
    """Choose fastavro's reader. A deep record of a recursive schema crashes the compiled one."""
    import fastavro
    from fastavro import _read_py

    def refers_back(schema: Any, within: set[str]) -> bool:
        if isinstance(schema, str):
            return schema in within or (schema in named and refers_back(named[schema], within))
        if isinstance(schema, list):
            return any(refers_back(each, within) for each in schema)
        if "fields" in schema:
            inner = within | {schema["name"]}
            return any(refers_back(field["type"], inner) for field in schema["fields"])
        return refers_back(schema.get("items", schema.get("values", [])), within)

    is_recursive = refers_back(list(named), set())
    return _read_py.schemaless_reader if is_recursive else fastavro.schemaless_reader


def _read_avro(read: Callable[..., Any], schema: Any, number: int, body: bytes) -> bytes | Refusal:
    stream = io.BytesIO(body)
    try:
        record = _encode_json(read(stream, schema))
    except Exception as error:  # Damaged bytes raise errors of many kinds.
        return Refusal("avro", f"The record does not fit schema {number}: {error!r:.100}.")
    if stream.tell() < len(body):
        return Refusal("avro", f"The record is longer than schema {number} says.")
    return record
