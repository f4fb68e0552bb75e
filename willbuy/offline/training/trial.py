"""A candidate beside the current model on the latest visits, and the record that is kept of it."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.models.decision import Rule
from willbuy.engine.models.model import Model
from willbuy.offline.training import stored_scores
from willbuy.offline.training.examples import Dataset, Examples
from willbuy.offline.training.quality import (
    CutOff,
    Quality,
    ScoredExamples,
    by_click_number,
    cut_offs,
    simple_rule,
)
from willbuy.storage.version import Version


@dataclass(frozen=True, slots=True)
class HoldoutScores:
    """Scores of the held-out visits, or of their prefixes, by models that had not seen them."""

    visits: Array  # the number of each example's visit
    candidate: ScoredExamples
    simple_rule: ScoredExamples
    shared: Array  # the places of the examples that `current` has scores of; there may be none
    current: ScoredExamples


@dataclass(frozen=True, slots=True)
class HoldoutComparison:
    """How a candidate's models for finished and for open visits do on `held_out`."""

    model: Model
    held_out: Dataset
    finished: HoldoutScores
    live: HoldoutScores
    has_current: bool  # whether any model serves

    @classmethod
    def of(cls, model: Model, earlier: Dataset, held_out: Dataset, current: Version | None) -> Self:
        def scores(part: stored_scores.Part, known: Examples, examples: Examples) -> HoldoutScores:
            candidate = ScoredExamples.of(getattr(model, part), examples)
            if not current:
                shared, theirs = np.arange(0), candidate[np.arange(0)]
            elif current.manifest.trained[1] <= held_out.visits.labels["last"][0]:
                shared = np.arange(len(examples))
                theirs = ScoredExamples.of(getattr(current.model, part), examples)
            else:  # It was trained on some of these visits.
                shared, theirs = stored_scores.look_up(current, part, examples)
            labels = examples.labels
            visits = np.unique(labels["session"] + labels["last"], return_inverse=True)[1]
            return HoldoutScores(visits, candidate, simple_rule(known, examples), shared, theirs)

        finished = scores("finished", earlier.visits, held_out.visits)
        live = scores("live", earlier.prefixes.at_clicks, held_out.prefixes.at_clicks)
        return cls(model, held_out, finished, live, current is not None)

    @property
    def period(self) -> tuple[int, int]:
        lasts = self.held_out.visits.labels["last"]
        return int(lasts[0]), int(lasts[-1]) + 1

    def to_files(self) -> dict[str, bytes]:
        finished = self.held_out.visits, self.finished.candidate
        live = self.held_out.prefixes.at_clicks, self.live.candidate
        return {stored_scores.FILE: stored_scores.encode(finished=finished, live=live)}


class Verdict(msgspec.Struct, frozen=True):
    passed: bool
    why: str


class HeldOut(msgspec.Struct, frozen=True):
    """The figures on the held-out visits. They are the candidate's, from before its refit."""

    period: tuple[int, int]
    candidate: Quality | None
    simple_rule: Quality | None
    current: Quality | None  # None unless it has scores of all these visits
    live: dict[str, Quality]  # by click number
    # The rest are empty in versions of format 1.
    live_simple_rule: dict[str, Quality] = {}
    kind_shares: dict[str, float] = {}
    cut_offs: list[CutOff] = []
    returning: dict[str, Quality] = {}  # the "model" and the "simple rule", on visits of their own

    @classmethod
    def of(
        cls,
        comparison: HoldoutComparison,
        kind_shares: dict[str, float],
        returning: dict[str, Quality],
    ) -> Self:
        finished, live, prefixes = (
            comparison.finished,
            comparison.live,
            comparison.held_out.prefixes.at_clicks,
        )
        return cls(
            comparison.period,
            finished.candidate.quality(),
            finished.simple_rule.quality(),
            finished.current.quality() if len(finished.shared) == len(finished.visits) else None,
            by_click_number(live.candidate, prefixes),
            by_click_number(live.simple_rule, prefixes),
            kind_shares,
            cut_offs(live.candidate, live.visits),
            returning,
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
    no_promote: bool = False  # A person is to decide whether it serves.

    def summary(self) -> str:
        """Say in a few lines what was trained, and how it did."""
        done = "Tuned" if self.thresholds_only else "Trained"
        lines = [f"{done} {self.recipe} on {self.visits:,} visits with {self.buyers:,} buyers."]
        held = self.held_out
        if held.candidate:
            own = held.candidate
            lines.append(f"The last {own.visits:,} were held out, with {own.buyers:,} buyers.")
        for click in filter(held.live.get, ("1", "3")):
            line = f"At click {click}, the top 10% hold {_top_tenth(held.live[click])}"
            if rule := held.live_simple_rule.get(click):
                line += f"; by the simple rule, {_top_tenth(rule)}"
            lines.append(f"{line}.")
        if len(held.returning) == 2:
            own, rule = held.returning["model"], held.returning["simple rule"]
            lines.append(
                f"For buying within 7 days of leaving, the top 10% hold {_top_tenth(own)}; "
                f"by the simple rule, {_top_tenth(rule)}."
            )
        if held.candidate:
            lines.append(
                "Once a visit has ended (checkout steps and clicks after the purchase inflate "
                f"these; the best possible score is {held.candidate.max_score:,.1f}):"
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


def _top_tenth(quality: Quality) -> str:
    return f"{quality.buyers_in_top_tenth:.0%} of the buyers (AUC {quality.auc:.3f})"
