"""A synthetic shop that is open now, with returning visitors, carts and prices."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import polars as pl
from scipy.special import expit

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Events
from willbuy.schemas.events import BUY, CART, CHECKOUT, CLICK, PAGE, UNCART
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND

_AGE = 24 * DAY
_NEW_VISITORS_AN_HOUR = 300  # from now on
_DOUBLING = 4 * DAY  # It has grown so fast: it is busy to watch, and its past is quick to train on.
_MAX_VISITS = 6

_CATEGORIES = "boots coats lamps mugs rugs scarves tents chairs knives kettles bags clocks".split()  # noqa: SIM905
_ITEMS_EACH = 25
_SOURCES = ("google / organic", "google / cpc", "direct", "newsletter / email")


class LiveShop:
    """Each visitor has a lasting interest in a category, and a lasting intent to buy.

    Its frames are TABLEs with two more columns: when an event's visit `began` and `ended`.
    """

    def __init__(self, now: int, seed: int = 0) -> None:
        self._now, self._random = now, (random := np.random.default_rng(seed))
        self._visitors = 0
        self._category = pl.Series(np.repeat(_CATEGORIES, _ITEMS_EACH))
        size = len(self._category)
        self._name = self._category + "-" + (pl.Series(np.arange(size) % _ITEMS_EACH) + 1).cast(str)
        self._price = np.ceil(random.lognormal(3.6, 0.7, size)) - 0.5
        self._appeal = random.normal(0, 0.6, size)
        self._past = self._visitors_of(np.arange(now - _AGE, now, HOUR))

    def past(self, until: int) -> pl.DataFrame:
        """Give the visits that ended before a time, which must not be after now."""
        return self._past.filter(pl.col("ended") < until).drop("began", "ended")

    def future(self, since: int) -> Iterator[pl.DataFrame]:
        """Give the visits that begin at this time or later, in time order and without end."""
        coming = self._past.filter(pl.col("began") >= since)
        for hour in count(self._now, HOUR):
            coming = pl.concat([coming, self._visitors_of(np.array([hour]))]).sort("ts")
            is_due = pl.col("ts") < hour + HOUR
            yield coming.filter(is_due).drop("began", "ended")
            coming = coming.filter(~is_due)

    def _visitors_of(self, hours: Array) -> pl.DataFrame:
        """Give all events, however much later, of those who first come in these hours."""
        random = self._random
        rates = _NEW_VISITORS_AN_HOUR * 2 ** (np.minimum(hours - self._now, 0) / _DOUBLING)
        starts = np.repeat(hours, random.poisson(rates))
        size, visits = len(starts), list[pl.DataFrame]()
        visitors = pl.DataFrame(
            {
                "visitor": np.arange(size) + self._visitors + 1,
                "began": starts + random.integers(0, HOUR, size),
                "intent": random.normal(0, 1, size),
                "interest": random.integers(0, len(_CATEGORIES), size),
                "has_account": random.random(size) < 0.3,
            }
        )
        self._visitors += size
        while len(visitors) and len(visits) < _MAX_VISITS:
            visits.append(self._visit(visitors))
            visitors = self._returning(visitors, visits[-1])
        return self._as_table(pl.concat(visits).sort("ts"))

    def _visit(self, visitors: pl.DataFrame) -> pl.DataFrame:
        """Give one visit of each: a landing page, views, carts, removals, a checkout and buys."""
        random, intent = self._random, visitors["intent"].to_numpy()
        lengths = np.minimum(random.geometric(expit(-0.6 - 0.5 * intent)), 20)
        who = np.repeat(np.arange(len(visitors)), lengths)
        size = len(who)
        category = visitors["interest"].to_numpy()[who]
        category = np.where(random.random(size) < 0.8, category, random.permutation(category))
        item = category * _ITEMS_EACH + (random.geometric(0.15, size) - 1) % _ITEMS_EACH
        gaps = 10 * SECOND + np.minimum(random.lognormal(3.5, 0.9, size) * SECOND, 15 * MINUTE)
        views = visitors[who].with_columns(
            item=item,
            gap=gaps.astype(np.int64),
            is_carted=random.random(size) < expit(-3.6 + 0.8 * intent[who] + self._appeal[item]),
            is_removed=random.random(size) < 0.15,
            checks_out=(random.random(len(visitors)) < expit(0.5 * intent))[who],
            pays=(random.random(len(visitors)) < 0.7)[who],
        )
        views = views.with_columns(ts=pl.col("began") + pl.col("gap").cum_sum().over("visitor"))
        views = views.with_columns(last=pl.col("ts").max().over("visitor"))
        carts = views.filter("is_carted").unique(["visitor", "item"], maintain_order=True)
        ordered = carts.filter(~pl.col("is_removed"), "checks_out")
        is_first, ts, last = pl.col("visitor").is_first_distinct(), pl.col("ts"), pl.col("last")
        steps = [
            (PAGE, views.filter(is_first), pl.col("began")),
            (CLICK, views, ts),
            (CART, carts, ts + 6 * SECOND),
            (UNCART, carts.filter("is_removed"), last + 20 * SECOND),
            (CHECKOUT, ordered.filter(is_first), last + 40 * SECOND),
            (BUY, ordered.filter("pays"), last + 3 * MINUTE),
        ]
        events = pl.concat(rows.with_columns(kind=kind, ts=at) for kind, rows, at in steps)
        return events.with_columns(ended=ts.max().over("visitor"))

    def _returning(self, visitors: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
        """Those who left a cart are the likeliest to come back, and are keener when they do."""
        random, size = self._random, len(visitors)
        carted, bought = (
            np.isin(visitors["visitor"], events.filter(kind=kind)["visitor"])
            for kind in (CART, BUY)
        )
        intent = visitors["intent"].to_numpy() + 0.7 * carted - 1.5 * bought
        away = 3 * HOUR + np.minimum(random.lognormal(3, 1, size) * HOUR, 10 * DAY).astype(np.int64)
        later = visitors.with_columns(intent=intent, began=visitors["began"] + pl.Series(away))
        return later.filter(random.random(size) < expit(-1.2 + 0.7 * intent))

    def _as_table(self, events: pl.DataFrame) -> pl.DataFrame:
        item, kind, number = events["item"], pl.col("kind"), pl.col("visitor").cast(pl.String)
        has_item = ~kind.is_in([PAGE, CHECKOUT])
        source = pl.Series(_SOURCES).gather(events["began"] % len(_SOURCES))
        given = events.select(
            "ts",
            "kind",
            session="visitor-" + number,
            user=pl.when("has_account").then("customer-" + number),
            item=pl.when(has_item).then(self._name.gather(item)),
            category=pl.when(has_item).then(self._category.gather(item)),
            page=pl.when(kind == PAGE).then("/" + self._category.gather(item)),
            source=pl.when(kind == PAGE).then(source),
            price=has_item * pl.Series(self._price[item.to_numpy()]),
            quantity=kind.is_in([CART, BUY]),
        )
        table = Events.from_frame(given.fill_null("")).to_frame()
        return table.with_columns(events["began"], events["ended"])
