"""Who was likely to buy and left."""

import csv
import io
from dataclasses import dataclass

import polars as pl

from willbuy.actions.late_orders import orders_known_until
from willbuy.actions.spreadsheet import as_text
from willbuy.actions.visitors import VISITOR, links_in, under_each_id, with_users
from willbuy.schemas.events import BUY, CART, CLICK, IDENTIFY, UNCART
from willbuy.schemas.times import MAX_TIME, MIN_TIME, format_minute

COLUMNS = (
    "user",
    "session",
    "probability",
    "ended_at",
    "items",
    "carted",
    "value",
    "return_probability",
)


@dataclass(frozen=True, slots=True)
class Recent:
    """What an audience is chosen from."""

    start: int  # Only visits that ended since then are listed.
    now: int  # the wall clock's time or, in a replay, the stream's
    visits: pl.DataFrame  # a `verdict_table`; those before `start` show whether orders come late
    activity: pl.DataFrame  # ACTIVITY: every buy, and a session's latest event of a kind and item


@dataclass(frozen=True, slots=True)
class Audience:
    rows: pl.DataFrame  # COLUMNS, one row a visitor, best first
    holdout: pl.DataFrame  # the same, of those whom only their holdout mark keeps off the list
    holdout_share: float  # how many of all recent visitors are marked
    start: int
    now: int
    visits: int  # how many ended since `start`
    # The likely visitors who are left out, each under the first reason that applies:
    bought: int
    on_site: int
    waiting: int  # An order of theirs could not have arrived yet.
    orders_until: int | None  # Later orders may be missing. None where orders come on time.

    def left_out(self) -> list[str]:
        """Say who is not listed and why, in a sentence for each reason that applies."""
        late = "No order has arrived yet"
        if self.orders_until not in (None, MIN_TIME):
            late = (
                f"Orders arrive late, the newest from {format_minute(self.orders_until or 0)} UTC"
            )
        sentences = [
            (self.bought, "Left out, as they have bought"),
            (self.on_site, "Left out, as they are back on the site"),
            (self.waiting, f"{late}. Waiting, as they may have bought"),
            (len(self.holdout), "Left out, as they are in the holdout"),
        ]
        return [f"{reason}: {count:,}." for count, reason in sentences if count]


def choose(
    recent: Recent, timeout: int, top: int | None = None, min_probability: float | None = None
) -> Audience:
    """List each likely visitor once, by their best visit that no buy of theirs has followed."""
    links = links_in(recent.activity, recent.visits)
    visits = with_users(recent.visits, links).with_columns(visitor=VISITOR)
    events = under_each_id(recent.activity, links)
    orders_until = orders_known_until(visits, recent.activity.filter(kind=BUY))

    ended = visits.filter(pl.col("end") >= recent.start)
    is_likely = "will_buy" if min_probability is None else pl.col("probability") >= min_probability
    likely = _with_latest(ended.filter(is_likely), events, visits, timeout)
    has_bought = (pl.col("last_buy") >= pl.col("first")).fill_null(False)
    unsold = _best_first(likely.filter(~has_bought)).unique(
        "visitor", keep="first", maintain_order=True
    )

    # A visit that has no prediction yet is open, also in a replay or in a feed that lags.
    newest_end = visits.select(pl.col("end").max().fill_null(MIN_TIME)).item()
    is_open = pl.col("last_click") + timeout > newest_end
    is_on_site = (is_open | (pl.col("last_seen") + timeout > recent.now)).fill_null(False)
    away = unsold.filter(~is_on_site)
    ready = away.filter(pl.col("last_end") <= (MAX_TIME if orders_until is None else orders_until))
    chosen = _without_removed(ready[:top], events)
    return Audience(
        rows=chosen.filter(~pl.col("is_held_out")).select(COLUMNS),
        holdout=chosen.filter("is_held_out").select(COLUMNS),
        holdout_share=visits.unique("visitor").select(pl.col("holdout").mean()).item() or 0.0,
        start=recent.start,
        now=recent.now,
        visits=len(ended),
        bought=likely["visitor"].n_unique() - len(unsold),
        on_site=len(unsold) - len(away),
        waiting=len(away) - len(ready),
        orders_until=orders_until,
    )


def _with_latest(
    likely: pl.DataFrame, events: pl.DataFrame, visits: pl.DataFrame, timeout: int
) -> pl.DataFrame:
    """Add when each visit's visitor last did what, under any id, and their latest holdout mark."""
    ts, kind = pl.col("ts"), pl.col("kind")
    from_events = events.group_by("visitor_id").agg(
        last_buy=ts.filter(kind == BUY).max(),
        last_click=ts.filter(kind.is_in([CLICK, CART])).max(),
        last_seen=ts.filter(~kind.is_in([BUY, IDENTIFY])).max(),  # A server may send these two.
    )
    last_click = pl.max_horizontal("first", pl.col("end") - timeout)
    from_visits = (
        under_each_id(visits)
        .group_by("visitor_id")
        .agg(
            last_buy=last_click.filter(pl.col("bought").list.len() > 0).max(),
            last_end=pl.col("end").max(),
        )
    )
    latest = (
        under_each_id(likely.select("id", "session", "user"))
        .join(pl.concat([from_events, from_visits], how="diagonal"), "visitor_id")
        .group_by("id")
        .agg(pl.col("^last_.*$").max())
    )
    marks = visits.group_by("visitor").agg(
        is_held_out=pl.col("holdout").sort_by("end", "id").last().fill_null(False)
    )
    return likely.join(latest, "id").join(marks, "visitor")


def _best_first(visits: pl.DataFrame) -> pl.DataFrame:
    """Sort by `return_probability`, or by `probability` where a version gave none.

    The two have different scales, so after a swap each visit is placed by its rank among its like.
    """
    score = pl.coalesce("return_probability", "probability")
    place = (score.rank() / pl.len()).over(pl.col("return_probability").is_null())
    return visits.sort(place, "probability", "end", "id", descending=[True, True, True, False])


def _without_removed(visits: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Take out the items that a visitor has removed from the cart and not put back."""
    ts, kind = pl.col("ts"), pl.col("kind")
    theirs = (
        under_each_id(visits.select("id", "session", "user"))
        .join(events.filter(kind != BUY), "visitor_id")
        .sort(ts, kind)
        .group_by("id", "item")
        .agg(
            is_removed=kind.filter(kind.is_in([CART, UNCART])).last() == UNCART,
            worth=pl.col("price").drop_nulls().last()
            * pl.col("quantity").filter(kind == CART).last().fill_null(1),
        )
    )
    removed = theirs.filter("is_removed").group_by("id").agg(removed="item")
    changed = visits.join(removed, "id").with_columns(before=_valued_items())
    for name in ("items", "carted"):  # Set operations on lists would lose their order.
        pairs = changed.select(name, "removed").iter_rows()
        kept = [[item for item in items if item not in gone] for items, gone in pairs]
        changed = changed.with_columns(pl.Series(name, kept, pl.List(pl.String)))
    values = (
        changed.filter(_valued_items() != pl.col("before"))
        .select("id", item=_valued_items())
        .explode("item", empty_as_null=True)
        .join(theirs, ["id", "item"], "left")
        .group_by("id")
        .agg(value=pl.when(pl.col("worth").count() > 0).then(pl.col("worth").sum().round(2)))
    )
    updated = visits.update(changed.select("id", "items", "carted"), "id")
    return updated.update(values, "id", include_nulls=True)


def _valued_items() -> pl.Expr:
    """The items whose prices make up a visit's `value`."""
    return pl.when(pl.col("carted").list.len() > 0).then("carted").otherwise("items")


def to_csv(rows: pl.DataFrame) -> bytes:
    """Give an audience's rows for a spreadsheet."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(rows.columns)
    for row in rows.with_columns(pl.col("items", "carted").list.join("|")).iter_rows():
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)
    text = table.getvalue()
    # Excel needs the byte-order mark for accents, and some other programs stumble over it.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")
