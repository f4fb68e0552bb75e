"""Add data to the history, train a candidate, judge it, refit it on everything, and publish it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from willbuy.engine.models.model import Model
from willbuy.engine.sessions.counted import Period
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.ingest.files.reader import Log, read_log
from willbuy.offline.retraining import gate, report
from willbuy.offline.retraining.holes import find_holes
from willbuy.offline.retraining.late_buys import settled_until
from willbuy.offline.retraining.other_shop import compare_with_history
from willbuy.offline.retraining.round_checks import TooEarly, check_news, rolled_back_until
from willbuy.offline.retraining.survey import Survey
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.examples import Dataset, Examples
from willbuy.offline.training.fitting import extend, train
from willbuy.offline.training.quality import importances
from willbuy.offline.training.recipes import Recipe, recipe_named
from willbuy.offline.training.run import Progress, Run, unwatched
from willbuy.offline.training.side_models import judge_returning
from willbuy.offline.training.trial import HeldOut, HoldoutComparison, TrainingRecord
from willbuy.offline.training.tuning import tune
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import (
    MAX_TIME,
    MIN_TIME,
    format_instant,
    format_period,
    parse_duration,
    wall_clock,
)
from willbuy.storage.history import History
from willbuy.storage.registry import Registry
from willbuy.storage.rounds import Result
from willbuy.storage.version import Version

MIN_BUYERS = 40


@dataclass(frozen=True, slots=True)
class Published:
    """The version that a retrain made."""

    version: str
    notes: TrainingRecord
    promoted: bool

    def result(self) -> Result:
        why = self.notes.verdict.why
        if self.notes.verdict.passed and self.notes.no_promote:
            return Result("held", why, self.version)
        if self.notes.verdict.passed and not self.promoted:
            why = "A rollback or promotion was made during this retrain, and it stands."
        return Result("promoted" if self.promoted else "refused", why, self.version)


def retrain(
    settings: Settings,
    data: Sequence[Path] | Log = (),
    recipe: str = "default",
    until: int = MAX_TIME,
    *,
    seed: int = 0,
    thresholds_only: bool = False,
    unattended: bool = False,
    no_promote: bool = False,
    say: Callable[[str], None] = lambda _: None,
    progress: Progress = unwatched,
) -> Published:
    """Publish a version, and promote it if it passes the gate. A failure stores nothing.

    An `unattended` round respects a rollback, and raises TooEarly if nothing is new.
    """
    steps, run, registry = recipe_named(recipe), Run(seed, progress), Registry(settings)
    with History(settings) as history:
        pointer = registry.pointer()
        current = registry.load() if thresholds_only else _current(registry, say)
        kept = current if thresholds_only else None
        if data:
            new = add_logs(history, data, until, say, run)
            say(f"{new:,} visits are new to the history.")

        # 1. Build examples.
        past = history.past()
        until = _settled(history, min(until, past.until), say)
        since = kept.manifest.trained[1] if kept else until - parse_duration(settings.window)
        if next(past.visits(since, until), None) is None:
            raise _too_few(0, 0, kept)
        if unattended:
            check_news(registry, current, history, until)
        progress("Looking for holes", 0)
        survey = Survey.of(past)
        holes = _holes(survey, until, say)
        past, survey = past.without(holes), survey.between(MIN_TIME, until, without=holes)
        if holes and len(survey.between(since, until)):
            until = int(survey.lasts[-1]) + 1  # A hole at the end stays unseen, and is no news.
            if unattended:
                check_news(registry, current, history, until)
        dataset = build_dataset(past, since, until, run).without(holes)
        check_buyers(dataset.visits, kept)

        # 2. Fit a candidate on the earlier part, and judge it on the rest.
        seen_until = current.manifest.trained[1] if current else None
        earlier, held_out = dataset.split(gate.held_out_since(dataset.visits, seen_until))
        _check_parts(earlier, held_out)
        candidate = tune(kept.model, earlier) if kept else train(steps, earlier, run)
        comparison = HoldoutComparison.of(candidate, earlier, held_out, current)
        rolled_back = rolled_back_until(registry) if current else None
        latest = survey.between(*comparison.period)
        verdict = gate.check_kinds(_kind_shares(current, survey), latest.kind_shares(), len(latest))
        verdict = verdict or gate.judge(comparison, rolled_back if unattended else None)

        # 3. Refit on everything, and publish.
        model = _final(steps, kept, comparison, dataset, run)
        trained = (kept.manifest.trained[0] if kept else max(since, past.since), until)
        weights = dataset.visits.weights
        notes = TrainingRecord(
            recipe=kept.manifest.notes["recipe"] if kept else recipe,
            thresholds_only=thresholds_only,
            seed=seed,
            visits=round(weights.sum()),
            buyers=round(weights[dataset.visits.bought].sum()),
            previous=current.name if current else None,
            verdict=verdict,
            held_out=HeldOut.of(
                comparison, latest.kind_shares(), judge_returning(dataset.visits, run)
            ),
            rule=model.finished.rule,
            importances=importances(model, held_out.prefixes),
            holes=holes,
            kind_shares=survey.between(*trained).kind_shares(),
            no_promote=no_promote,
        )
        page = report.render(registry.next_name(), notes, trained, past)  # We hold the history.
        extras = {report.FILE: page, **comparison.to_files()}
        del dataset, earlier, held_out, comparison  # Publishing counts the history once more.
        progress("Publishing", 0)
        history.commit()
        name = registry.publish(
            model,
            past,
            drops=history.index.drops,
            trained=trained,
            notes=msgspec.to_builtins(notes),
            extras=extras,
        )
        by = "retrain --every" if unattended else "retrain"
        may_serve = verdict.passed and not no_promote
        promoted = may_serve and registry.promote_unless_moved(name, pointer, by)
        if promoted and rolled_back is not None:
            say(f"This ends the rollback to {pointer.current}.")
        registry.prune()
    return Published(name, notes, promoted)


def add_logs(
    history: History, data: Sequence[Path] | Log, until: int, say: Callable[[str], None], run: Run
) -> int:
    """Stage the visits of log files in the history, and count those that are new to it."""
    run.progress("Reading", 0)
    if isinstance(data, Log):
        log, source = data, "a data frame"
    else:
        log, source = read_log(data, history.settings), ", ".join(map(str, data))
    say(log.report())
    for finding in compare_with_history(log, history.settings):
        say(f"Mind: {finding.text}")
    if not log.labelled:
        raise WillbuyError(f"There are no buys in {source}. Give the file of buys too.")
    chunks = log.chunks(lambda done: run.progress("Adding to the history", done))
    part = history.add(finish_all(chunks, Sessions(history.settings.timeout_ms)), source, until)
    return part.visits if part else 0


def _settled(history: History, until: int, say: Callable[[str], None]) -> int:
    settled = min(settled_until(history, wall_clock()), until)
    if waiting := sum(map(len, history.past().pieces(settled, until))):
        say(f"{waiting:,} visits, from {format_instant(settled)} on, wait for late buys.")
    return settled


def _holes(survey: Survey, until: int, say: Callable[[str], None]) -> list[Period]:
    """Look before the window too, since the counts draw on the whole history."""
    settled = survey.between(MIN_TIME, until)
    if holes := find_holes(settled.lasts, settled.bought):
        latest = ", ".join(map(format_period, holes[-3:]))
        more = f", and {len(holes) - 3:,} earlier" if len(holes) > 3 else ""
        say(f"Left out for holes in the buy log: {latest}{more}.")
    return holes


def _kind_shares(current: Version | None, survey: Survey) -> dict[str, float]:
    """Give the mix of kinds that the current model was judged on.

    So once a person has promoted a version without some kind, later ones may do without it too.
    """
    if not current:
        return {}
    stored = current.manifest.notes["held_out"].get("kind_shares")  # Format 1 has none.
    return stored or survey.between(*current.manifest.trained).kind_shares()


def check_buyers(visits: Examples, kept: Version | None = None) -> None:
    if min(visits.buyers, len(visits) - visits.buyers) < MIN_BUYERS:
        raise _too_few(visits.buyers, len(visits), kept)


def _too_few(buyers: int, visits: int, kept: Version | None) -> WillbuyError:
    where, advice = "to train on", "Give more data, a later --until or a longer --window."
    if kept:
        where = f"that {kept.name} has not seen (from {format_instant(kept.manifest.trained[1])})"
        advice = "Give newer data, or retrain without --thresholds-only."
    return TooEarly(
        f"Too few {'buyers' if buyers < MIN_BUYERS else 'visits without a buy'}: of the "
        f"{visits:,} visits {where}, {buyers:,} bought. It takes at least {MIN_BUYERS} buyers "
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


def _final(
    recipe: Recipe, kept: Version | None, judged: HoldoutComparison, whole: Dataset, run: Run
) -> Model:
    if kept:
        return tune(kept.model, whole)
    return extend(recipe, judged.model, judged.held_out, whole, run)
