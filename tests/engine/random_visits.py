"""Random visits to a small shop, as the engine holds them and as the slow features take them."""

import random

import polars as pl

from tests.engine.features.slow_features import Row, Visit
from tests.shops import START
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.events import TABLE, Events
from willbuy.engine.sessions.visits import cut
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.times import HOUR


def random_visits(seed, count, items=6):
    """Visits overlap and end together, and some buy an item that they never clicked."""
    pick, rows = random.Random(seed), []
    for session in range(count):
        ts = START + pick.randrange(count) * pick.choice([HOUR // 4, 5 * HOUR])
        for _ in range(pick.choice([1, 1, 2, 3, 5, 9])):
            category = pick.choice(["0", "S", "3", "12", "13", "shoes"])
            rows.append(
                (session, pick.randrange(items), category, ts, pick.choice([CLICK] * 4 + [CART]))
            )
            ts += pick.choice([0, 1000, 45_000, HOUR // 4])
        rows += [
            (session, pick.randrange(items), "", ts, BUY) for _ in range(pick.choice([0, 0, 1, 3]))
        ]
    return visits_from(rows)


def visits_from(rows):
    frame = pl.DataFrame(rows, ["session", "item", "category", "ts", "kind"], orient="row")
    events = Events.from_frame(frame.cast({name: TABLE[name] for name in frame.columns}))
    return cut(events, HOUR).visits.in_end_order()


def at_ends(visits):
    return Counted.at_ends(visits, HOUR)


def plain(visits):
    rows = [Row(*row) for row in visits.events.to_frame().select(Row._fields).rows()]
    return [
        Visit(rows[start:split], (row.item for row in rows[split:stop]))
        for start, split, stop in visits.spans[["start", "split", "stop"]].tolist()
    ]
