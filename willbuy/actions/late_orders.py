"""Find out whether a shop's orders reach the stream late, as those of an export do."""

import polars as pl

from willbuy.actions.visitors import under_each_id
from willbuy.schemas.times import DAY, MIN_TIME, MINUTE

_MAX_LATE_SHARE = 0.2  # Of buyers. An export every 2 hours makes about half of them late.
_MIN_MISSING_BUYERS = 5  # Where 5 are expected, none comes in 0.7% of cases.
_MIN_CHANCE = 0.01


def orders_known_until(visits: pl.DataFrame, buys: pl.DataFrame) -> int | None:
    """Give the time after which orders may be missing, or None if they come on time.

    `visits` is a `verdict_table`, and `buys` are ACTIVITY. The time is that of the newest order,
    and MIN_TIME before the first.
    """
    visits = visits.filter("labelled")
    newest: int = buys.select(pl.col("ts").max().fill_null(MIN_TIME)).item()
    buyers = (
        under_each_id(visits.select("id", "session", "user", "first", "end", "bought"))
        .join(under_each_id(buys.filter(pl.col("ts") > newest - DAY)), "visitor_id")
        .filter(pl.col("ts").is_between("first", "end"))
        # A user may have two visits at once, and an order that is in either came on time.
        .group_by("visitor_id", "ts")
        .agg(pl.col("id").min(), is_late=(pl.col("bought").list.len() == 0).all())
        .group_by("id")
        .agg(pl.col("is_late").all())
    )
    come_late = buyers["is_late"].sum() > _MAX_LATE_SHARE * len(buyers)
    return newest if come_late or _have_stopped(visits, newest) else None


def _have_stopped(visits: pl.DataFrame, newest_order: int) -> bool:
    """Tell whether too many likely buyers have come since the newest order for it to be chance."""
    is_since = pl.col("first") > newest_order
    # A burst of visits, such as a crawler's, counts as one buyer at most.
    by_minute = visits.group_by(pl.col("first") // MINUTE, is_since=is_since).agg(
        pl.col("probability").sum().clip(0, 1)
    )
    if by_minute.filter("is_since")["probability"].sum() < _MIN_MISSING_BUYERS:
        return False
    # The model may expect more buyers than this shop has, so its own buyers must agree.
    buyers = int((visits["bought"].list.len() > 0).sum())
    before = visits.select(pl.col("probability").filter(~is_since).sum()).item()
    return not buyers or bool((before / visits["probability"].sum()) ** buyers < _MIN_CHANCE)
