"""Choose and label the visits, and their prefixes, that training keeps in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import IS_CLICK, select
from willbuy.engine.sessions.labels import ONE_ORDER, bought
from willbuy.engine.sessions.prefixes import moments_of, prefixes_at
from willbuy.engine.sessions.visits import NO_VISITS, Visits, ranges
from willbuy.offline.training.examples import LABEL
from willbuy.offline.training.returns import Buyers
from willbuy.offline.training.run import Run
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.history_reader import Past

MAX_VISITS = (1_000_000, 400_000)
MAX_PREFIXES = (600_000, 300_000)
"""How many non-buyers and buyers are kept. Beyond that a weighted sample stands for them."""

_EVERY_PREFIX_UP_TO = 20  # Later ones are thinned: a visit's prefixes cost its length squared.
_LONGEST_PREFIX = 200
_PREFIXES_PER_BUYING_ONE = 4


@dataclass(frozen=True, slots=True)
class Sample:
    """Visits, or prefixes of visits, in the order of the visits' ends."""

    visits: Visits
    labels: Array  # of LABEL
    numbers: Array  # each one's visit, as `purchases` numbers it
    purchases: Array  # of labels.BOUGHT
    known: Array  # when each one's last event became known


def sample_visits(past: Past, since: int, until: int, run: Run) -> Sample:
    """Label the visits whose last click is in a period, with late buys too."""
    total, buyers = 0, Buyers(loose_buys := past.loose_buys())

    def tallied() -> Iterator[Visits]:
        nonlocal total
        for visits in past.visits(since):  # Later visits too: a late buy may be theirs.
            total += int(np.searchsorted(visits.spans["known"], until))
            run.progress("Labelling", total / len(past) / 2)
            buyers.add(visits)
            yield visits

    purchases = bought(tallied(), [loose_buys])
    baskets = np.bincount(purchases["visit"], minlength=total)[:total]
    chances = _chances(baskets > 0, MAX_VISITS)
    kept = np.random.default_rng([run.seed, 0]).random(len(chances)) < chances
    batches, at = [NO_VISITS], 0
    for visits in past.visits(since, until):
        batches.append(Visits.concat([visits[kept[at : at + len(visits)]]]))
        at += len(visits)
        run.progress("Labelling", (1 + at / total) / 2)
    visits, numbers = Visits.concat(batches), np.flatnonzero(kept)
    labels, spans = np.zeros(len(visits), LABEL), visits.spans
    labels["session"], labels["last"] = spans["session"], spans["known"]
    labels["weight"], labels["basket"] = 1 / chances[kept], baskets[numbers]
    labels["length"] = spans["split"] - spans["start"]
    labels["is_at_click"] = True
    labels["returned"] = buyers.returned(visits, min(until, past.until), past.holes)
    return Sample(visits, labels, numbers, purchases, spans["known"])


def sample_prefixes(whole: Sample, run: Run) -> Sample:
    """Cut visits short at each of their live scores, and label them by the orders still to come."""
    moments, times = moments_of(whole.visits), whole.visits.events.rows["ts"]
    moments = select(moments, moments["clicks"] <= _LONGEST_PREFIX)
    owners, has_ordered = moments["visit"], moments["buys"] > 0
    after = np.full(len(moments), MIN_TIME)
    last_buys = whole.visits.spans["buys_start"][owners] + moments["buys"] - 1
    after[has_ordered] = times[last_buys[has_ordered]] + ONE_ORDER
    baskets = whole.labels["basket"][owners]
    numbers = whole.numbers[owners[has_ordered]]
    baskets[has_ordered] = _bought_after(whole.purchases, numbers, after[has_ordered])

    buys = baskets > 0
    enough = max(_PREFIXES_PER_BUYING_ONE * int(buys.sum()), 50_000)
    chances = _chances(buys, (min(enough, MAX_PREFIXES[0]), MAX_PREFIXES[1]))
    chances *= np.minimum(_EVERY_PREFIX_UP_TO / (moments["clicks"] + moments["buys"]), 1)
    # One draw for each visit, so that a kept prefix has the earlier ones of its label with it.
    kept = np.random.default_rng([run.seed, 1]).random(len(whole.visits))[owners] < chances

    moments, owners = select(moments, kept), owners[kept]
    labels = select(whole.labels, owners)
    labels["length"], labels["basket"] = moments["clicks"], baskets[kept]
    labels["is_at_click"] = IS_CLICK[moments["kind"]]
    labels["weight"] /= chances[kept]
    prefixes, numbers = prefixes_at(whole.visits, moments), whole.numbers[owners]
    return Sample(prefixes, labels, numbers, whole.purchases, moments["known"])


def _bought_after(purchases: Array, visits: Array, times: Array) -> Array:
    """Count the items that each of some visits bought after a time."""
    starts, stops = (purchases["visit"].searchsorted(visits, side) for side in ("left", "right"))
    is_later = purchases["ts"][ranges(starts, stops)] > times.repeat(stops - starts)
    owners = np.arange(len(visits)).repeat(stops - starts)
    return np.bincount(owners[is_later], minlength=len(visits))


def _chances(buys: Array, most: tuple[int, int]) -> Array:
    """Give each its chance to be kept, so that about `most` non-buyers and buyers are."""
    chances = np.minimum(most / np.bincount(buys, minlength=2).clip(1), 1)
    own: Array = chances[buys.astype(np.intp)]
    return own
