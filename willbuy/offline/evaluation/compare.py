"""Train recipes on three quarters of the visits and judge them on the rest. Nothing is stored."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace

from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import Features, compute_features_in_hindsight
from willbuy.engine.kernel import Array
from willbuy.engine.sessions.counted import Counted
from willbuy.offline.retraining.retrain import add_logs, check_buyers
from willbuy.offline.training.building import as_of, examples_of
from willbuy.offline.training.examples import Examples
from willbuy.offline.training.fitting import fit, refit
from willbuy.offline.training.quality import Quality, ScoredExamples, simple_rule
from willbuy.offline.training.recipes import recipe_named
from willbuy.offline.training.run import Run
from willbuy.offline.training.sampling import Sample, sample_visits
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME
from willbuy.storage.history import History
from willbuy.storage.history_reader import Past

Split = Literal["time", "random"]

_SLICE = 100_000  # visits whose features are computed at once


def compare(
    settings: Settings,
    data: Sequence[Path],
    names: Sequence[str],
    split: Split,
    run: Run,
    say: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[str, Quality]]:
    """Give the simple rule's quality on the test quarter, and then each recipe's."""
    recipes = {name: recipe_named(name) for name in names}
    with tempfile.TemporaryDirectory() as home, History(replace(settings, home=home)) as history:
        add_logs(history, data, MAX_TIME, say, run)
        past = history.past()
        if not len(past):
            raise WillbuyError("The data holds no clicks. Give the file of clicks too.")
        sample = sample_visits(past, MIN_TIME, MAX_TIME, run)
        if split == "time":
            shares = np.cumsum(sample.labels["weight"], dtype=np.float64)
            shares /= shares[-1]
        else:
            shares = _draws(sample.labels, run.seed)

        def parts(*, in_hindsight: bool) -> tuple[Examples, Examples]:
            if in_hindsight:
                features = _in_hindsight(past, sample, run.seed)
            else:
                may_count = (lambda spans: _trains(spans, run.seed)) if split == "random" else None
                features = as_of(past, sample, past.timeout, run, may_count)
            examples = examples_of(sample, features)
            check_buyers(examples)
            return examples[shares <= 3 / 4], examples[shares > 3 / 4]

        for in_hindsight in (False, True):
            wanted = {
                name: recipe
                for name, recipe in recipes.items()
                if (recipe.as_in_paper and split == "random") == in_hindsight
            }
            if in_hindsight and not wanted:
                break
            known, test = parts(in_hindsight=in_hindsight)
            if not in_hindsight:
                yield "simple rule", _quality(simple_rule(known, test))
            stops = shares[shares <= 3 / 4] > 9 / 16
            for name, recipe in wanted.items():
                cascade = refit(recipe, fit(recipe, known[~stops], known[stops], run), known, run)
                yield name, _quality(ScoredExamples.of(cascade, test))
            del known, test


def _draws(spans: Array, seed: int) -> Array:
    """Give each session a number from 0 to 1, from its scrambled key and the seed."""
    mixer = np.random.default_rng([seed, 3]).integers(2**63, dtype=np.uint64) | np.uint64(1)
    draws: Array = spans["session"].astype(np.uint64) * mixer / 2.0**64
    return draws


def _trains(spans: Array, seed: int) -> Array:
    return _draws(spans, seed) <= 3 / 4


def _in_hindsight(past: Past, sample: Sample, seed: int) -> Features:
    counts = Counts()
    for visits in past.visits():
        counts.add(Counted.at_ends(visits[_trains(visits.spans, seed)], past.timeout))
    slices = (sample.visits[at : at + _SLICE] for at in range(0, len(sample.visits), _SLICE))
    return Features.concat(
        [
            compute_features_in_hindsight(counts, visits, _trains(visits.spans, seed))
            for visits in slices
        ]
    )


def _quality(scored: ScoredExamples) -> Quality:
    if not (quality := scored.quality()):
        raise WillbuyError(
            "The test quarter does not hold both buyers and others. Check that the clicks and "
            "the buys cover the same period."
        )
    return quality
