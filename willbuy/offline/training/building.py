"""Run the history through the engine, to describe each example as the worker would have."""

from collections.abc import Callable

import numpy as np

from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import Features, compute_features
from willbuy.engine.kernel import Array
from willbuy.offline.training.examples import Dataset, Examples
from willbuy.offline.training.run import Run
from willbuy.offline.training.sampling import Sample, sample_prefixes, sample_visits
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.history_reader import Past


def build_dataset(past: Past, since: int, until: int, run: Run) -> Dataset:
    """Give the examples of a period of last clicks. Counts start at the history's beginning."""
    visits = sample_visits(past, since, until, run)
    prefixes = sample_prefixes(visits, run)
    finished = examples_of(visits, as_of(past, visits, past.timeout, run))
    live = examples_of(prefixes, as_of(past, prefixes, 0, run))
    has_ordered = live.features.column("orders") > 0
    return Dataset(finished, live[~has_ordered], live[has_ordered])


def as_of(
    past: Past,
    sample: Sample,
    delay: int,
    run: Run,
    may_count: Callable[[Array], Array] | None = None,
) -> Features:
    """Describe each visit `delay` after its last event, with the visits that had ended by then."""
    step = "Describing visits" if delay else "Describing open visits"
    order = np.argsort(sample.known, kind="stable")
    moments = sample.known[order] + delay
    counts, batches, start = Counts(), [], 0
    for until, counted in past.counted(until=int(moments.max(initial=MIN_TIME)) - past.timeout + 1):
        if may_count:
            counted = counted.only(may_count(counted.visits.spans))
        stop = int(np.searchsorted(moments, until + past.timeout))
        visits = sample.visits[order[start:stop]]
        batches.append(compute_features(counts, visits, moments[start:stop], counted))
        start = stop
        run.progress(step, stop / max(len(order), 1))
    features = Features.concat(batches)
    del batches, counts
    return features if delay else features[np.argsort(order)]


def examples_of(sample: Sample, features: Features) -> Examples:
    # Item keys are scrambled, so adding a visit's number gives a key of the pair.
    pairs = sample.numbers.repeat(features.sizes) + features.keys
    item_bought = np.isin(pairs, sample.purchases["visit"] + sample.purchases["item"])
    return Examples(features, sample.labels, item_bought)
