"""Try the lift's intervals on real logs, in which nobody was acted on.

    python benchmarks/lift.py electronics/events.csv --since 2020-09-30 --above 0.05

A model is trained up to --since, and selects visitors as `willbuy lift --above` does. They are then
assigned to a holdout many times, each with another salt. With no action, 5% of the intervals should
miss 0. Then a gain is planted: some who are not held out and did not order get another's order.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from willbuy.actions.experiment import Orders, measure_lift, outcomes
from willbuy.actions.lift import FOLLOW_UP
from willbuy.actions.selection import Crossings, Selection
from willbuy.engine.holdout import is_held_out
from willbuy.engine.sessions.events import keys_of
from willbuy.ingest.files.reader import read_log
from willbuy.offline.evaluation.predict import predict_scores
from willbuy.offline.lift import orders_in
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY
from willbuy.schemas.settings import load_settings
from willbuy.schemas.times import parse_instant
from willbuy.storage.registry import Registry

SHARE = 0.1


def select(data: Path, tracker: str | None, since: int, above: float) -> tuple[Selection, Orders]:
    with tempfile.TemporaryDirectory() as home:
        settings = load_settings(home=home, tracker=tracker, holdout=str(SHARE))
        version = Registry(settings).load(retrain(settings, [data], until=since).version)
        log, crossings = read_log([data], settings), Crossings(above, since)
        for scores in predict_scores(settings, version, log.chunks(), since):
            crossings.add(scores)
        return crossings.selection(), orders_in(log.chunks())


def assign(selection: Selection, salt: str) -> Selection:
    marks = is_held_out(keys_of(selection.members["session"].to_list()), salt, SHARE)
    return replace(selection, members=selection.members.with_columns(holdout=marks))


def plant(selection: Selection, orders: Orders, points: float, seed: int) -> tuple[Orders, dict]:
    """Raise the order rate of those acted on by `points`. Give the orders, and the true gains."""
    random = np.random.default_rng(seed)
    done = outcomes(selection, orders).filter(pl.col("ts") + FOLLOW_UP <= orders.until)
    amounts, others = done.filter(pl.col("orders") > 0)["revenue"], done.filter(orders=0)
    is_persuaded = random.random(len(others)) < points * len(done) / len(others)
    persuaded = others.filter(is_persuaded, ~pl.col("holdout"))
    prices = pl.Series(random.choice(amounts, len(persuaded)))
    buys = persuaded.select("session", "user", pl.col("ts") + 1, kind=BUY, price=prices)
    activity = pl.concat([orders.activity, buys], how="diagonal_relaxed")
    gains = {"order_rate": points, "revenue": points * amounts.mean()}
    return replace(orders, activity=activity), gains


def try_assignments(selection: Selection, orders: Orders, tries: int, points: float) -> Counter:
    counts = Counter()
    for number in range(tries):
        assigned = assign(selection, f"try {number}")
        planted, gains = plant(assigned, orders, points, number)
        try:
            idle, acted = (measure_lift(assigned, each, SHARE) for each in (orders, planted))
        except WillbuyError:  # This befalls 1 assignment in 1,000 by chance.
            counts["sizes", "are refused"] += 1
            continue
        for name, gain in gains.items():
            low, high = getattr(idle, name).interval
            counts[name, "with no action, misses 0"] += not low <= 0 <= high
            low, high = getattr(acted, name).interval
            counts[name, "finds the planted gain"] += low > 0
            counts[name, "holds the planted gain"] += low <= gain <= high
    visitors = idle.acted_on.visitors + idle.holdout.visitors
    print(f"{visitors:,} visitors, of whom {idle.acted_on.buyers + idle.holdout.buyers:,} ordered")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tracker")
    parser.add_argument("--since", type=parse_instant, required=True)
    parser.add_argument("--above", type=float, default=0.05)
    parser.add_argument("--points", type=float, default=0.1, help="the planted rise in order rate")
    parser.add_argument("--tries", type=int, default=200)
    given = parser.parse_args()
    selection, orders = select(given.data, given.tracker, given.since, given.above)
    counts = try_assignments(selection, orders, given.tries, given.points)
    for (name, what), count in counts.items():
        print(f"{name}: {what} in {count / given.tries:.1%} of {given.tries}")


if __name__ == "__main__":
    main()
