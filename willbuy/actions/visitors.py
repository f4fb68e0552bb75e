"""Whose event it is. A visitor is a user or, where none is known, a session id."""

import polars as pl

from willbuy.engine.sessions.events import Events
from willbuy.schemas.events import BUY

ACTIVITY = pl.Schema(
    {
        "session": pl.String(),
        "user": pl.String(),
        "kind": pl.UInt8(),
        "item": pl.String(),
        "ts": pl.Int64(),
        "price": pl.Float64(),
        "quantity": pl.Float64(),
    }
)
"""Events as the audience and the lift need them. What is absent is null."""

_SESSION_ID = pl.lit("session ") + pl.col("session")
_USER_ID = pl.lit("user ") + pl.col("user")

VISITOR = pl.coalesce(_USER_ID, _SESSION_ID)
"""A name for a row's visitor. A user and a session that are spelt alike get different ones."""


def activity_of(events: Events) -> pl.DataFrame:
    frame = events.to_frame().select(ACTIVITY.names()).cast(ACTIVITY)
    return frame.with_columns(
        pl.col("session", "user", "item").replace("", None),
        pl.col("price", "quantity").replace(0, None),
    )


def condensed(activity: pl.DataFrame) -> pl.DataFrame:
    """Keep every buy once, and of a visitor's other events the latest of each kind and item."""
    bought_at = pl.when(pl.col("kind") == BUY).then("ts")
    key = pl.struct("session", "user", "kind", "item", bought_at)
    return activity.sort("ts").filter(key.is_last_distinct())


def links_in(*frames: pl.DataFrame) -> pl.DataFrame:
    """Give the distinct pairs of `session` and `user` that share a row."""
    return pl.concat(frame.select("session", "user").drop_nulls() for frame in frames).unique()


def with_users(rows: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """Give a row without a user that of its session, unless several have used the session."""
    return _join_users(rows, links.filter(pl.col("session").is_unique()))


def under_each_id(rows: pl.DataFrame, links: pl.DataFrame | None = None) -> pl.DataFrame:
    """Repeat each row for its session and for its user, named in the column `visitor_id`.

    With `links`, a row without a user is repeated for everyone who has used its session.
    """
    named = rows
    if links is not None:
        has_user = pl.col("user").is_not_null()
        named = pl.concat([rows.filter(has_user), _join_users(rows.filter(~has_user), links)])
    both = [rows.with_columns(visitor_id=_SESSION_ID), named.with_columns(visitor_id=_USER_ID)]
    return pl.concat(both).drop_nulls("visitor_id")


def _join_users(rows: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    joined = rows.join(links, "session", "left", maintain_order="left")
    return joined.with_columns(pl.coalesce("user", "user_right")).drop("user_right")
