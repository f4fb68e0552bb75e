"""A synthetic shop with the published profile of YOOCHOOSE, for demos, tests and benchmarks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND, parse_instant

START = parse_instant("2014-04-01")  # a Tuesday

_BLOCK = 200_000  # sessions made at once
_FAMILY = 24  # items that are clicked together
_MAX_CLICKS = 200

# Published figures, in per cent. Weekdays begin on Monday, and Tuesday's is without its holes.
_LENGTHS = np.array([13.6, 38.5, 17.5, 10.1, 5.9, 3.9, 2.6, 1.8, 1.3, 1.0])
_BUYS_AT_LENGTH = ([*range(1, 11), 25], [1.8, 3.1, 4.6, 6.2, 8.1, 9.8, 11.8, 13.3, 15.3, 16.7, 28])
_BUYS_AT_HOUR = np.concatenate(
    [
        [2.3, 2.4, 2.4, 2.9, 3.6, 4.1, 5.1, 5.7, 5.9, 5.7, 5.8, 6.0],
        [5.8, 5.8, 5.9, 6.2, 6.3, 6.4, 6.3, 5.3, 4.3, 3.6, 3.0, 2.5],
    ]
)
_BUYS_ON_WEEKDAY = np.array([5.3, 5.0, 5.0, 5.2, 5.7, 6.9, 6.2])
_TRAFFIC_ON_WEEKDAY = np.array([1.88, 0.64, 1.37, 1.31, 1.03, 1.05, 1.96])
_GAP_QUANTILES = ([0, 0.1, 0.5, 0.9, 0.99, 1], np.log([1, 10, 56, 297, 1830, 3500]))
_TRAFFIC_AT_HOUR = np.interp(range(24), [0, 2, 8, 15, 18, 23], [0.6, 0.5, 6, 5.5, 7.5, 1])


def generate(
    folder: Path,
    sessions: int,
    seed: int = 0,
    *,
    days: int | None = None,
    items: int | None = None,
    shift_at: float | None = None,
    holes: bool = False,
    long_sessions: bool = False,
    uuids: bool = False,
) -> None:
    """Write clicks.dat and buys.dat, from START on.

    `days` and `items` grow with `sessions` up to YOOCHOOSE's. After the share `shift_at` of the
    days, tastes shift: what pointed to a buy points away from it. With `holes` most buys of the
    later Tuesdays are lost. `long_sessions` have about ten times the clicks.
    """
    days = int(np.clip(sessions // 5000, 14, 183)) if days is None else days
    items = int(np.clip(sessions // 50, 200, 52_739)) if items is None else items
    if min(sessions, days, items) < 1 or seed < 0:
        raise WillbuyError("A shop needs a session, a day and an item, and a seed of 0 or more.")
    random = np.random.default_rng(seed)
    shop = _Shop(random, days, items, days * (2 if shift_at is None else shift_at), long_sessions)
    folder.mkdir(parents=True, exist_ok=True)
    partial = [folder / f".{name}.partial" for name in ("clicks.dat", "buys.dat")]
    with partial[0].open("wb") as click_file, partial[1].open("wb") as buy_file:
        first = 1
        for day_of_session in _blocks(random, sessions, days):
            clicks = shop.browse(day_of_session)
            buys = shop.buy(clicks)
            if holes:
                day = (pl.col("ts") - START) // DAY
                lost = (day % 7 == 0) & (day >= days // 2) & (pl.col("session") % 8 > 0)
                buys = buys.filter(~lost)
            for rows, file in ((shop.listed(clicks), click_file), (buys, buy_file)):
                ids = [pl.col("session") + first, pl.col("item") + 214_500_000]
                rows.with_columns(
                    *(map(_uuid, ids) if uuids else ids), pl.from_epoch("ts", "ms")
                ).write_csv(file, include_header=False, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")
            first += len(day_of_session)
    for path in partial:
        path.replace(folder / path.stem.removeprefix("."))


@dataclass(frozen=True, slots=True)
class _Clicks:
    lengths: Array  # of each session
    session: Array  # of each click, as are the following
    ts: Array
    item: Array


class _Shop:
    """Items in families that rise and fade, and visitors who mostly stay within a family."""

    def __init__(
        self, random: np.random.Generator, days: int, items: int, shift: float, long: bool
    ) -> None:
        self._random, self._shift, self._long = random, shift, long
        families, family = items // _FAMILY + 1, np.arange(items) // _FAMILY
        self._fame = random.lognormal(0, 1, families)[family] * random.lognormal(0, 1.3, items)
        self._peak = random.uniform(-10, days + 10, families)[family] + random.normal(0, 4, items)
        self._life = random.lognormal(2.5, 0.9, families)[family]
        self._appeal = random.normal(0, 0.6, families)[family] + random.normal(0, 0.7, items)
        self._appeal[self._fame < np.median(self._fame) / 2] -= 4  # Many items never sell.
        self._price = random.lognormal(7.5, 1, items).astype(int) + 1
        brands = random.integers(10**7, 10**10, 325).astype(str)
        plain = random.choice(["0"] * 14 + ["S"] * 8 + [*map(str, range(1, 13))], families)
        categories = np.where(random.random(families) < 0.2, random.choice(brands, families), plain)
        self._category = pl.Series(categories[family])

    def browse(self, days: Array) -> _Clicks:
        random, lengths = self._random, self._lengths(len(days))
        session = np.repeat(np.arange(len(days)), lengths)
        starts = np.cumsum(lengths) - lengths
        hours = random.choice(24, len(days), p=_TRAFFIC_AT_HOUR / _TRAFFIC_AT_HOUR.sum())
        begins = START + days * DAY + hours * HOUR + random.integers(0, HOUR, len(days))
        gaps = np.exp(np.interp(random.random(len(session)), *_GAP_QUANTILES)) * SECOND
        elapsed = np.cumsum(gaps.astype(np.int64))
        ts = (begins - elapsed[starts])[session] + elapsed

        item = np.empty(len(session), np.int64)
        for day in np.unique(days):
            today = np.flatnonzero(days[session] == day)
            item[today] = self._items(day, session[today])
        place = np.arange(len(session)) - starts[session]
        again = np.flatnonzero((place > 0) & (random.random(len(session)) < 0.12))
        item[again] = item[again - np.minimum(random.geometric(0.6, len(again)), place[again])]
        return _Clicks(lengths, session, ts, item)

    def listed(self, clicks: _Clicks) -> pl.DataFrame:
        columns = {"session": clicks.session, "ts": clicks.ts, "item": clicks.item}
        return pl.DataFrame(columns | {"category": self._category.gather(clicks.item)})

    def buy(self, clicks: _Clicks) -> pl.DataFrame:
        """Buyers linger, come back to an item and pick appealing ones."""
        random, lengths = self._random, clicks.lengths
        stops = np.cumsum(lengths)
        first, last = clicks.ts[stops - lengths], clicks.ts[stops - 1]
        taste = np.where(first < START + self._shift * DAY, 1, -1)
        keys, repeats = np.unique(clicks.session << 32 | clicks.item, return_counts=True)
        session, item = keys >> 32, keys & 0xFFFFFFFF
        appeal = np.minimum(self._appeal[item] * taste[session], 2)
        distinct = np.bincount(session)
        pace = np.log1p((last - first) / lengths / SECOND)
        intent = np.exp(
            np.bincount(session, appeal) / distinct
            + taste * (1.0 * (distinct < lengths) + 0.5 * np.minimum(pace, 6))
        )
        intent *= _BUYS_AT_HOUR[first % DAY // HOUR] * _BUYS_ON_WEEKDAY[_weekday(first)]
        group = np.minimum(lengths, 20) * 2 + (taste > 0)
        usual = np.bincount(group, intent)[group] / np.bincount(group)[group]
        chance = np.interp(lengths, *_BUYS_AT_LENGTH) / 100 * intent / usual
        buys = random.random(len(lengths)) < chance

        wish = appeal + taste[session] * 1.5 * np.log(repeats) + random.logistic(size=len(keys))
        strongest = np.maximum.reduceat(wish, np.cumsum(distinct) - distinct)
        bought = np.flatnonzero(buys[session] & ((wish > 0.8) | (wish == strongest[session])))
        paid = last + random.integers(20 * SECOND, 12 * MINUTE, len(lengths))
        bought = random.permutation(np.concatenate((bought, bought[::10])))
        session, item = session[bought], item[bought]
        known = (random.random(len(lengths)) < 0.47)[session]
        columns = {"session": session, "ts": paid[session], "item": item}
        quantity = random.geometric(0.8, len(item)) * known
        return pl.DataFrame(columns | {"price": self._price[item] * known, "quantity": quantity})

    def _lengths(self, size: int) -> Array:
        shares = np.append(_LENGTHS / 100, 1 - _LENGTHS.sum() / 100)
        lengths = self._random.choice(len(shares), size, p=shares) + 1
        lengths += (lengths == len(shares)) * (self._random.pareto(4, size) * 20).astype(int)
        return np.minimum(lengths * (10 if self._long else 1), _MAX_CLICKS)

    def _items(self, day: int, session: Array) -> Array:
        """Draw each click by today's popularity, near the item that its session came for."""
        random, size = self._random, len(session)
        weights = self._fame * (0.02 + np.exp(-np.abs(day - self._peak) / self._life))
        bounds = np.concatenate(([0], np.cumsum(weights)))

        def draw(low: Array, high: Array) -> Array:
            shares = random.uniform(bounds[low], bounds[high])
            return np.clip(np.searchsorted(bounds, shares) - 1, low, high - 1)

        lengths = np.unique(session, return_counts=True)[1]
        wanted = draw(np.zeros_like(lengths), np.full_like(lengths, len(weights)))
        width = random.choice([_FAMILY, _FAMILY * 10, len(weights)], size, p=[0.6, 0.27, 0.13])
        low = np.repeat(wanted, lengths) // width * width
        return draw(low, np.minimum(low + width, len(weights)))


def _blocks(random: np.random.Generator, sessions: int, days: int) -> Iterator[Array]:
    """Give each session's day. As in YOOCHOOSE, session ids follow time only from week to week."""
    traffic = _TRAFFIC_ON_WEEKDAY[_weekday(START + np.arange(days) * DAY)]
    counts = random.multinomial(sessions, traffic / traffic.sum())
    for start in range(0, days, 7):
        week = counts[start : start + 7]
        day_of_session = random.permutation(np.repeat(np.arange(len(week)) + start, week))
        for at in range(0, len(day_of_session), _BLOCK):
            yield day_of_session[at : at + _BLOCK]


def _weekday(ts: Array) -> Array:
    return np.asarray((ts // DAY + 3) % 7)


def _uuid(number: pl.Expr) -> pl.Expr:
    """Give distinct numbers distinct ids of a UUID's shape."""
    digits = (number * 2_654_435_761 % 2**32).cast(pl.String).str.zfill(12)
    parts = [digits.str.tail(8), pl.lit("-7e1f-4c2a-9b3d-"), digits]
    return pl.concat_str(parts).alias(number.meta.output_name())
