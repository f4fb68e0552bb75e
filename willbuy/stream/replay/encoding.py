"""Write events as the JSON of the clicks and buys topics."""

from typing import Literal

import polars as pl

from willbuy.ingest.decoding import Decoder
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CLICK, FIELDS, KINDS, Field
from willbuy.schemas.settings import Settings

Input = Literal["clicks", "buys"]


def by_topic(frame: pl.DataFrame, settings: Settings) -> dict[Input, pl.DataFrame]:
    """Divide a TABLE between the two topics, unless they are one."""
    if settings.topic("clicks") == settings.topic("buys"):
        return {"clicks": frame}
    return {"clicks": frame.filter(frame["kind"] != BUY), "buys": frame.filter(kind=BUY)}


def encode(frame: pl.DataFrame, topic: Input) -> list[bytes]:
    """Give the message of each row of a TABLE."""
    if frame.is_empty():
        return []
    untyped = CLICK if topic == "clicks" else BUY
    types = {kind.code: kind.name for kind in KINDS if kind.code != untyped}
    fields = frame.select(
        *map(_written, FIELDS),
        type=pl.col("kind").replace_strict(types, default=None, return_dtype=pl.String),
    )
    used = fields.select(column for column in fields if column.null_count() < len(column))
    messages = used.to_struct().struct.json_encode()
    if any(column.has_nulls() for column in used):
        # No id can match: inside a JSON string, every quote has a backslash before it.
        messages = messages.str.replace_all(r',"[a-z_]+":null', "")
        messages = messages.str.replace(r'^\{"[a-z_]+":null,', "{")
    return messages.cast(pl.Binary).to_list()


def _written(field: Field) -> pl.Expr:
    """Give a field as a message holds it, or null where it is absent."""
    column = pl.col(field.name)
    is_given = column != {"text": "", "flag": True}.get(field.type, 0)
    if field.type == "time":
        column = pl.from_epoch(column, "ms").dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
    return pl.when(is_given).then(column)


def check_readable(frame: pl.DataFrame, settings: Settings) -> None:
    """Refuse settings that give one of our field names or event types another meaning."""
    decoder = Decoder(settings)
    sample = frame.filter(frame["kind"].is_first_distinct())
    for topic, events in by_topic(sample, settings).items():
        messages = encode(events, topic)
        if messages and not decoder.decode([*messages], topic).events.to_frame().equals(events):
            raise WillbuyError(
                "With these field and type settings, a worker would misread the messages that a "
                f"replay writes, such as {messages[0].decode()}. Rename the log's columns so that "
                "no setting names another of these fields or types."
            )
