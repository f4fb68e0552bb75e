"""A candidate beside the current model on the latest visits, and the record that is kept of it."""

from dataclasses import dataclass
from typing import Self

import msgspec

from willbuy.engine.models.decision import Rule
from willbuy.engine.models.model import Model
from willbuy.offline.training.examples import Dataset
from willbuy.offline.training.quality import Quality, ScoredExamples, by_click_number, simple_rule
from willbuy.storage.version import Version


@dataclass(frozen=True, slots=True)
class HoldoutComparison:
    """ScoredExamples on `held_out`, of which no model here has seen anything."""

    model: Model
    held_out: Dataset
    candidate: ScoredExamples
    simple_rule: ScoredExamples
    current: ScoredExamples | None  # None if there is no current model, or it was trained on these

    @classmethod
    def of(cls, model: Model, earlier: Dataset, held_out: Dataset, current: Version | None) -> Self:
        visits, scored = held_out.visits, None
        if current and current.manifest.trained[1] <= visits.labels["last"][0]:
            scored = ScoredExamples.of(current.model.finished, visits)
        rule = simple_rule(earlier.visits, visits)
        return cls(model, held_out, ScoredExamples.of(model.finished, visits), rule, scored)


class Verdict(msgspec.Struct, frozen=True):
    passed: bool
    why: str


class HeldOut(msgspec.Struct, frozen=True):
    """The figures of a trial. They are the candidate's, from before its refit."""

    period: tuple[int, int]
    candidate: Quality | None
    simple_rule: Quality | None
    current: Quality | None
    live: dict[str, Quality]  # by click number

    @classmethod
    def of(cls, trial: HoldoutComparison) -> Self:
        lasts = trial.held_out.visits.labels["last"]
        return cls(
            (int(lasts[0]), int(lasts[-1]) + 1),
            trial.candidate.quality(),
            trial.simple_rule.quality(),
            trial.current.quality() if trial.current else None,
            by_click_number(trial.model.live, trial.held_out.prefixes),
        )


class TrainingRecord(msgspec.Struct, frozen=True):
    """What a version's manifest says of its training, in its `notes`."""

    recipe: str
    thresholds_only: bool
    seed: int
    visits: int  # those trained on; an estimate where a sample stood for them
    buyers: int
    previous: str | None  # the version that served at the time
    verdict: Verdict
    held_out: HeldOut
    rule: Rule
    importances: list[tuple[str, float]]
    holes: list[tuple[int, int]] = []  # periods that were left out for lack of buys
    # For the name of each of KINDS, the share of the visits trained on that hold such an event.
    kind_shares: dict[str, float] = {}  # empty in versions of format 1

    def summary(self) -> str:
        """Say in a few lines what was trained, and how it did."""
        done = "Tuned" if self.thresholds_only else "Trained"
        lines = [f"{done} {self.recipe} on {self.visits:,} visits with {self.buyers:,} buyers."]
        held = self.held_out
        if held.candidate:
            lines.append(
                f"On the last {held.candidate.visits:,}, held out ({held.candidate.buyers:,} "
                f"buyers, best possible score {held.candidate.max_score:,.1f}):"
            )
        rows = {
            "candidate": held.candidate,
            self.previous: held.current,
            "simple rule": held.simple_rule,
        }
        for name, each in rows.items():
            if each:
                lines.append(
                    f"  {name:<12} score {each.score:>9,.1f}   AUC {each.auc:.3f}   "
                    f"average precision {each.average_precision:.3f}"
                )
        return "\n".join(lines)
