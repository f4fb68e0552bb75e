"""Choose and label the visits, and their prefixes, that training keeps in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import select
from willbuy.engine.sessions.labels import bought
from willbuy.engine.sessions.visits import NO_VISITS, Visits, ranges
from willbuy.offline.training.examples import LABEL
from willbuy.offline.training.run import Run
from willbuy.schemas.times import MAX_TIME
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


def sample_visits(past: Past, since: int, until: int, run: Run) -> Sample:
    """Label the visits whose last click is in a period, with late buys too."""
    total = 0

    def tallied() -> Iterator[Visits]:
        nonlocal total
        for visits in past.visits(since):  # Later visits too: a late buy may be theirs.
            total += int(np.searchsorted(visits.spans["known"], until))
            run.progress("Labelling", total / len(past) / 2)
            yield visits

    purchases = bought(tallied(), [past.loose_buys()])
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
    return Sample(visits, labels, numbers, purchases)


def sample_prefixes(whole: Sample, run: Run) -> Sample:
    """Cut visits short after each of their clicks that came before the first buy."""
    spans, times = whole.visits.spans, whole.visits.events.rows["ts"]
    sizes = np.minimum(whole.labels["length"], _LONGEST_PREFIX)
    ends = ranges(spans["start"], spans["start"] + sizes)
    owners = np.arange(len(spans)).repeat(sizes)
    first_buy, has_buys = np.full(len(spans), MAX_TIME), spans["stop"] > spans["split"]
    first_buy[has_buys] = times[spans["split"][has_buys]]
    is_open = times[ends] < first_buy[owners]
    ends, owners = ends[is_open], owners[is_open]

    lengths, buys = ends + 1 - spans["start"][owners], whole.labels["basket"][owners] > 0
    enough = max(_PREFIXES_PER_BUYING_ONE * int(buys.sum()), 50_000)
    chances = _chances(buys, (min(enough, MAX_PREFIXES[0]), MAX_PREFIXES[1]))
    chances *= np.minimum(_EVERY_PREFIX_UP_TO / lengths, 1)
    kept = np.random.default_rng([run.seed, 1]).random(len(ends)) < chances

    owners, ends = owners[kept], ends[kept]
    spans, labels = select(spans, owners), select(whole.labels, owners)
    spans["last"], spans["split"] = times[ends], ends + 1
    spans["buys_start"] = spans["stop"] = spans["split"]
    spans["known"] = whole.visits.events.rows["known"][ends]
    labels["length"] = lengths[kept]
    labels["weight"] /= chances[kept]
    prefixes = Visits(spans, whole.visits.events)
    return Sample(prefixes, labels, whole.numbers[owners], whole.purchases)


def _chances(buys: Array, most: tuple[int, int]) -> Array:
    """Give each its chance to be kept, so that about `most` non-buyers and buyers are."""
    chances = np.minimum(most / np.bincount(buys, minlength=2).clip(1), 1)
    own: Array = chances[buys.astype(np.intp)]
    return own
