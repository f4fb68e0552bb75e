"""The OpenAPI description, with the schemas of the very types that are sent."""

from importlib.metadata import version
from typing import Annotated, Any

import msgspec

from willbuy.schemas.messages import Explained
from willbuy.stream.monitoring.overview import Overview
from willbuy.stream.web.audience import AudiencePage, AudienceQuery
from willbuy.stream.web.scoring import MAX_CLICKS

MAX_BYTES = 2**18


class Refused(msgspec.Struct):
    """Why a request was refused: a short `error` for programs, and a sentence for people."""

    error: str
    detail: str


class PostedClick(msgspec.Struct, kw_only=True):
    """A click as on the topic. `session` and `ts` may be left out, but then of every click."""

    item: str | int
    session: str | int | msgspec.UnsetType = msgspec.UNSET
    ts: str | int | msgspec.UnsetType = msgspec.UNSET
    category: str | int | None = None
    user: str | int | None = None
    type: str = "click"


class Clicks(msgspec.Struct):
    """The clicks of one session. Without times they are a minute apart, and the last is now."""

    clicks: Annotated[list[PostedClick], msgspec.Meta(min_length=1, max_length=MAX_CLICKS)]


def description() -> dict[str, Any]:
    types = Explained, Clicks, Overview, AudiencePage, Refused
    (explained, clicks, overview, audience, problem), schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )

    def operation(name: str, summary: str, content: object, **more: object) -> dict[str, Any]:
        responses = {
            "200": {"description": "OK", "content": content},
            "4XX": {"description": "Refused", "content": _json(problem)},
            "503": {"description": "Starting, or with no model", "content": _json(problem)},
        }
        return {"operationId": name, "summary": summary, "responses": responses, **more}

    session = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
    body = {"required": True, "content": _json(clicks)}
    state, text = _json({"type": "object"}), {"text/plain": {"schema": {"type": "string"}}}
    csv = {"text/csv": {"schema": {"type": "string"}}}
    fields = msgspec.json.schema(AudienceQuery)["$defs"]["AudienceQuery"]["properties"]
    query = [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    reads = {
        "/audience": operation(
            "audience", "Who was likely to buy, and left.", _json(audience) | csv, parameters=query
        ),
        "/sessions/{id}": operation(
            "session", "Score an open session.", _json(explained), parameters=[session]
        ),
        "/healthz": operation("health", "The worker is alive.", state, security=[]),
        "/readyz": operation("readiness", "The worker has its partitions.", state, security=[]),
        "/metrics": operation("metrics", "This worker's figures, for Prometheus.", text),
        "/overview": operation("overview", "What the dashboard shows.", _json(overview)),
    }
    score = operation("score", "Score clicks, storing nothing.", _json(explained), requestBody=body)
    return {
        "openapi": "3.1.0",
        "info": {"title": "willbuy", "version": version("willbuy")},
        "paths": {"/score": {"post": score}} | {path: {"get": get} for path, get in reads.items()},
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json(schema: object) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
