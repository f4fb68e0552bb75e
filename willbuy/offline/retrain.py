"""Add data to the history, train a candidate, judge it, refit it on everything, and publish it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from willbuy.engine.events import Events
from willbuy.engine.model import Model
from willbuy.engine.sessions import Sessions, finish_all
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.examples import Dataset, Examples
from willbuy.offline.training.fitting import extend, train
from willbuy.offline.training.quality import importances
from willbuy.offline.training.recipes import Recipe, recipe_named
from willbuy.offline.training.run import Progress, Run, unwatched
from willbuy.offline.training.trial import HeldOut, Notes, Trial, Verdict, sanity_check
from willbuy.offline.training.tuning import tune
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import FOREVER, format_instant, parse_duration
from willbuy.storage.history import History
from willbuy.storage.logs import read_log
from willbuy.storage.registry import Registry
from willbuy.storage.version import Version

FEWEST_BUYERS = 40
HELD_OUT = 0.2
"""The share of the buyers, the latest, that judges a candidate."""
FEWEST_TO_COMPARE = 100


@dataclass(frozen=True, slots=True)
class Outcome:
    version: str
    notes: Notes  # Its verdict tells whether the version was promoted.


def retrain(
    settings: Settings,
    data: Sequence[Path] = (),
    recipe: str = "default",
    until: int = FOREVER,
    *,
    seed: int = 0,
    thresholds_only: bool = False,
    gate: Callable[[Trial], Verdict] = sanity_check,
    say: Callable[[str], None] = lambda _: None,
    progress: Progress = unwatched,
) -> Outcome:
    """Publish a version, and promote it if it passes the gate. A failure stores nothing."""
    steps, run, registry = recipe_named(recipe), Run(seed, progress), Registry(settings)
    with History(settings) as history:
        current = registry.load() if thresholds_only else _current(registry, say)
        kept = current if thresholds_only else None
        if data:
            add_logs(history, data, until, say, run)

        # 1. Build examples.
        past = history.past()
        until = min(until, past.until)
        since = kept.manifest.trained[1] if kept else until - parse_duration(settings.window)
        if next(past.visits(since, until), None) is None:
            raise _too_few(0, 0, kept)
        dataset = build_dataset(past, since, until, run)
        check_buyers(dataset.visits, kept)

        # 2. Fit a candidate on the earlier part, and judge it on the rest.
        earlier, held_out = dataset.split(_held_out_since(dataset, current))
        _check_parts(earlier, held_out)
        candidate = tune(kept.model, earlier) if kept else train(steps, earlier, run)
        trial = Trial.of(candidate, earlier, held_out, current)
        verdict = gate(trial)

        # 3. Refit on everything, and publish.
        model = _final(steps, kept, trial, dataset, run)
        weights = dataset.visits.weights
        notes = Notes(
            recipe=kept.manifest.notes["recipe"] if kept else recipe,
            thresholds_only=thresholds_only,
            seed=seed,
            visits=round(weights.sum()),
            buyers=round(weights[dataset.visits.bought].sum()),
            previous=current.name if current else None,
            verdict=verdict,
            held_out=HeldOut.of(trial),
            rule=model.finished.rule,
            importances=importances(model, held_out.visits),
        )
        del dataset, earlier, held_out, trial  # Publishing counts the history once more.
        progress("Publishing", 0)
        history.commit()
        trained = (kept.manifest.trained[0] if kept else max(since, past.since), until)
        name = registry.publish(
            model,
            past,
            drops=history.index.drops,
            trained=trained,
            notes=msgspec.to_builtins(notes),
        )
        if verdict.passed:
            registry.promote(name)
        registry.prune()
    return Outcome(name, notes)


def add_logs(
    history: History, data: Sequence[Path], until: int, say: Callable[[str], None], run: Run
) -> None:
    """Stage the visits of log files in the history."""
    run.progress("Reading", 0)
    log, source = read_log(data, history.settings), ", ".join(map(str, data))
    say(log.report())
    if not log.labelled:
        raise WillbuyError(f"There are no buys in {source}. Give the file of buys too.")

    def chunks() -> Iterator[Events]:
        done = 0
        for chunk in log.chunks():
            yield chunk
            done += len(chunk)
            run.progress("Adding to the history", done / log.size)

    part = history.add(finish_all(chunks(), Sessions(history.settings.timeout_ms)), source, until)
    say(f"{part.visits if part else 0:,} visits are new to the history.")


def check_buyers(visits: Examples, kept: Version | None = None) -> None:
    if min(visits.buyers, len(visits) - visits.buyers) < FEWEST_BUYERS:
        raise _too_few(visits.buyers, len(visits), kept)


def _too_few(buyers: int, visits: int, kept: Version | None) -> WillbuyError:
    where, advice = "to train on", "Give more data, a later --until or a longer --window."
    if kept:
        where = f"that {kept.name} has not seen (from {format_instant(kept.manifest.trained[1])})"
        advice = "Give newer data, or retrain without --thresholds-only."
    return WillbuyError(
        f"Too few {'buyers' if buyers < FEWEST_BUYERS else 'visits without a buy'}: of the "
        f"{visits:,} visits {where}, {buyers:,} bought. It takes at least {FEWEST_BUYERS} buyers "
        f"and as many others. {advice}"
    )


def _check_parts(*parts: Dataset) -> None:
    if not all(part.visits.by_visit().has_both_labels for part in parts):
        raise WillbuyError(
            "The visits cannot be split by time so that both parts hold buyers and others. "
            "Check that the clicks and the buys cover the same period."
        )


def _current(registry: Registry, say: Callable[[str], None]) -> Version | None:
    """Load the current version. A damaged one must not block the retrain that replaces it."""
    if registry.pointer().current is None:
        return None
    try:
        return registry.load()
    except WillbuyError as error:
        say(f"The candidate is not compared with the current model. {error}")
        return None


def _held_out_since(dataset: Dataset, current: Version | None) -> int:
    """Hold out the latest visits; fewer, if that makes a fair test of the current model."""
    since = dataset.time_of(1 - HELD_OUT)
    unseen = max(since, current.manifest.trained[1]) if current else since
    return unseen if dataset.visits.between(unseen).buyers >= FEWEST_TO_COMPARE else since


def _final(recipe: Recipe, kept: Version | None, trial: Trial, all_: Dataset, run: Run) -> Model:
    return (
        tune(kept.model, all_) if kept else extend(recipe, trial.model, trial.held_out, all_, run)
    )
