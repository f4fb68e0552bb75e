"""The audience over HTTP: the list of `willbuy audience`, in pages or as one CSV file."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import msgspec
import polars as pl

from willbuy.actions.audience import Audience, to_csv
from willbuy.actions.audience_records import record_holdout
from willbuy.engine.sessions.visits import LONGEST
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import MAX_AHEAD, MAX_ID_BYTES
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant, parse_duration, parse_instant, wall_clock
from willbuy.stream.activity import read_activity
from willbuy.stream.web.guards import Refusal
from willbuy.stream.web.visitors import Event, events_in

FRESH_SECONDS = 10
PAGING_SECONDS = 300
"""For so long, later pages come from the same list as the first, and skip or repeat no row."""

_MAX_EVENTS = 2000
_Query = TypeVar("_Query")


class AudienceQuery(msgspec.Struct, forbid_unknown_fields=True):
    since: Annotated[str, msgspec.Meta(description="A duration or an ISO time.")] = "24h"
    top: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    min_probability: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 100
    format: Literal["json", "csv"] = "json"

    def __post_init__(self) -> None:
        for parse in (parse_duration, parse_instant):
            with suppress(WillbuyError):
                parse(self.since)
                return
        raise ValueError("`since` must be a duration like 24h, or an ISO time")


class EventsQuery(msgspec.Struct, forbid_unknown_fields=True):
    """A session, and the end of a visit of it in milliseconds."""

    session: Annotated[str, msgspec.Meta(max_length=MAX_ID_BYTES)]
    ended_at: Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class AudienceRow(msgspec.Struct):
    user: str | None
    session: str
    probability: float
    ended_at: str
    items: list[str]
    carted: list[str]
    value: float | None
    return_probability: float | None


class AudiencePage(msgspec.Struct):
    """`visits` ended from `since` to `as_of`, both in event time. `total` visitors are listed."""

    since: str
    as_of: str
    visits: int
    total: int
    offset: int
    rows: list[AudienceRow]
    left_out: list[str]


def parse_query(query: Mapping[str, str], kind: type[_Query]) -> _Query:
    try:
        return msgspec.convert(dict(query), kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(400, "query", f"{error}. See /openapi.json.") from None


def page_of(audience: Audience, query: AudienceQuery) -> AudiencePage:
    rows = audience.rows.slice(query.offset, query.limit).to_dicts()
    return AudiencePage(
        since=format_instant(max(audience.start, 0)),
        as_of=format_instant(audience.now),
        visits=audience.visits,
        total=len(audience.rows),
        offset=query.offset,
        rows=[AudienceRow(**row) for row in rows],
        left_out=audience.left_out(),
    )


def hand_out(settings: Settings, audience: Audience) -> bytes:
    """Give the whole list as CSV, and record its holdout for `willbuy lift`."""
    record_holdout(settings, audience)
    return to_csv(audience.rows)


async def read_events(settings: Settings, session: str, ended_at: int) -> list[Event]:
    """Read a session's events from the input topics, from the earliest that its visit may hold."""
    since = ended_at - LONGEST - 2 * settings.timeout_ms

    def own(activity: pl.DataFrame) -> pl.DataFrame:
        return activity.filter(pl.col("session") == session, pl.col("ts") >= since)

    activity = await read_activity(settings, since - MAX_AHEAD, wall_clock(), own)
    return events_in(activity.unique(maintain_order=True))[-_MAX_EVENTS:]
