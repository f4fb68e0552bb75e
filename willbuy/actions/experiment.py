"""Compare the selected visitors who were acted on with those who were held out."""

from dataclasses import dataclass

import polars as pl

from willbuy.actions.intervals import compare_means, compare_rates, fits_share, visitors_needed
from willbuy.actions.lift import FOLLOW_UP, Comparison, Group, Lift
from willbuy.actions.selection import Selection
from willbuy.actions.visitors import VISITOR, condensed, links_in, under_each_id, with_users
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY
from willbuy.schemas.times import MIN_TIME, format_minute, wall_clock

_GAIN_TO_SEE = 0.1
_MIN_BUYERS = 5  # Revenue is judged once the smaller group can be expected to have so many.


@dataclass(frozen=True, slots=True)
class Orders:
    activity: pl.DataFrame  # ACTIVITY with every buy, and every link of a session to a user
    until: int  # the time up to which they are known

    @classmethod
    def of(cls, activity: pl.DataFrame) -> "Orders":
        """Take the orders to be known up to the newest event of any kind."""
        return cls(activity, activity.select(pl.col("ts").max().fill_null(MIN_TIME)).item())


def buys_and_links(activity: pl.DataFrame) -> pl.DataFrame:
    """Keep of ACTIVITY what `Orders` needs."""
    is_buy, is_newest = pl.col("kind") == BUY, pl.col("ts") == pl.col("ts").max()
    needed = activity.filter(is_buy | is_newest | pl.col("user").is_not_null())
    return condensed(needed.with_columns(item=pl.when(is_buy).then("item")))


def measure_lift(selection: Selection, orders: Orders, share: float = 0) -> Lift:
    """Compare the groups. `share` is the holdout's intended size, where it is known."""
    visitors = outcomes(selection, orders)
    done = visitors.filter(pl.col("ts") + FOLLOW_UP <= orders.until)
    if done.is_empty():
        raise WillbuyError(
            f"All {len(visitors):,} visitors wait for their 7 days to be over. The first are ready "
            f"once there are events from {format_minute(visitors['ts'][0] + FOLLOW_UP)} UTC."
        )
    _check_sizes(done["holdout"], share or selection.share)
    groups = done.filter(holdout=False), done.filter(holdout=True)
    acted_on, holdout = (
        Group(len(each), int((each["orders"] > 0).sum()), int(each["orders"].sum()))
        for each in groups
    )
    order_rate = compare_rates(*((each["orders"] > 0).to_numpy() for each in groups))
    revenue = compare_means(*(each["revenue"].to_numpy() for each in groups))

    rate, held_share = (acted_on.buyers + holdout.buyers) / len(done), holdout.visitors / len(done)
    more = max(visitors_needed(rate, held_share, _GAIN_TO_SEE) - len(done), 0) if rate else None
    has_prices = bool(done["revenue"].abs().sum())
    verdict = _on_orders(order_rate, acted_on.visitors, more)
    if has_prices:
        verdict += " " + _on_revenue(revenue, rate * min(acted_on.visitors, holdout.visitors))
    return Lift(
        at=wall_clock(),
        selection=selection.description,
        period=(done["ts"][0], done["ts"][-1]),
        acted_on=acted_on,
        holdout=holdout,
        waiting=len(visitors) - len(done),
        order_rate=order_rate,
        revenue=revenue if has_prices else None,
        unpriced=int(done["unpriced"].sum()),
        more_visitors=more,
        verdict=verdict,
    )


def outcomes(selection: Selection, orders: Orders) -> pl.DataFrame:
    """Give a row a visitor, in time order, with their `orders`, `revenue` and `unpriced` items."""
    links = links_in(orders.activity, selection.members)
    members = with_users(selection.members, links).sort("ts", "session", maintain_order=True)
    members = members.filter(VISITOR.is_first_distinct()).with_row_index("member")
    if members.is_empty():
        raise WillbuyError(f"There is nobody to compare. {selection.description}: none.")
    if len(unmarked := members.filter(pl.col("holdout").is_null())):
        raise WillbuyError(
            f"{len(unmarked):,} of the {len(members):,} visitors have no holdout mark, the last at "
            f"{format_minute(unmarked['ts'][-1])} UTC. Run every worker with --holdout, and give a "
            "--since from then on."
        )
    buys = orders.activity.filter(kind=BUY).rename({"ts": "bought_at"}).with_row_index("buy")
    totals = (
        under_each_id(members)
        .join(under_each_id(buys, links), "visitor_id")
        .filter((pl.col("bought_at") - pl.col("ts")).is_between(0, FOLLOW_UP, "right"))
        .unique(["member", "buy"])
        .group_by("member")
        .agg(
            orders=pl.col("bought_at").n_unique(),  # The items of an order share its time.
            revenue=(pl.col("price") * pl.col("quantity").fill_null(1)).sum(),
            unpriced=pl.col("price").null_count(),
        )
    )
    joined = members.join(totals, "member", "left", maintain_order="left").drop("member")
    return joined.with_columns(pl.col("orders", "revenue", "unpriced").fill_null(0))


def _check_sizes(marks: pl.Series, share: float) -> None:
    held_out = int(marks.sum())
    found = f"{held_out:,} of the {len(marks):,} visitors are in the holdout"
    if not fits_share(held_out, len(marks), share):
        raise WillbuyError(
            f"{found}, where about {share * len(marks):,.0f} ({share:.1%}) should be. Groups of "
            "the wrong sizes are not random, so comparing them would mislead. Check that every "
            "worker had this --holdout all the time, and that --since is when the action began."
        )
    if held_out in (0, len(marks)):
        raise WillbuyError(f"{found}, so there is nobody to compare with. Wait for more visitors.")


def _on_orders(order_rate: Comparison, acted_on: int, more: int | None) -> str:
    low, high = (round(abs(bound) * acted_on) for bound in order_rate.interval)
    if order_rate.interval[0] > 0:
        return f"There is a gain: {low:,} to {high:,} more visitors ordered than would have."
    if order_rate.interval[1] < 0:
        return f"There is a loss: {high:,} to {low:,} fewer visitors ordered than would have."
    if more is None:
        return "No gain shows: nobody in either group has ordered."
    if more:
        return f"No gain shows yet. It would take about {more:,} more visitors to see one of 10%."
    return "No gain shows, though there are enough visitors to see one of 10%."


def _on_revenue(revenue: Comparison, expected_buyers: float) -> str:
    low, high = revenue.interval
    if expected_buyers < _MIN_BUYERS:
        return "There are too few buyers to judge the revenue."
    if low > 0:
        return f"Revenue is higher, by {low:,.2f} to {high:,.2f} a visitor."
    if high < 0:
        return f"Revenue is lower, by {-high:,.2f} to {-low:,.2f} a visitor."
    return "The difference in revenue could be chance."
