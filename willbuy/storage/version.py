"""A model version: the model, and the history that its counts start from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from willbuy.engine.counts.tables import Counts
from willbuy.engine.holdout import NO_HOLDOUT, Holdout
from willbuy.engine.messages import predictions_of, scores_of
from willbuy.engine.models.model import Model, Scores
from willbuy.engine.scorer import Scored, Scorer
from willbuy.engine.sessions.counted import Period
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.engine.sessions.visits import LONGEST, Visits
from willbuy.schemas.messages import Prediction, Score
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
from willbuy.storage import home
from willbuy.storage.history_reader import Part, Past

MANIFEST, COUNTS, SUMS = "version.json", "counts.bin", "SHA256SUMS"


class Manifest(home.Document):
    created: int
    rules: home.Rules
    parts: tuple[Part, ...]
    drops: int  # how often something had been taken out of the history
    trained: tuple[int, int]  # the period of last clicks that the model saw; the end is exclusive
    counted_until: int  # COUNTS holds the parts' visits with an earlier last click
    model_files: list[str]
    notes: dict[str, Any]
    holes: tuple[Period, ...] = ()  # periods that lack their buys, and are not counted


def holdout_of(settings: Settings) -> Holdout:
    share = settings.holdout_share
    return Holdout(home.home_id(settings), share) if share else NO_HOLDOUT


@dataclass(frozen=True, slots=True)
class Version:
    name: str
    folder: Path
    manifest: Manifest
    model: Model
    holdout: Holdout = NO_HOLDOUT  # of the settings that it was loaded with

    def past(self, settings: Settings, stream: str = "") -> Past:
        return Past(settings, self.manifest.parts, self.manifest.holes, stream)

    def scorer(self, past: Past, first: Finished) -> Scorer:
        """Start a scorer for a stream whose first step is `first`.

        The stored counts are a shortcut past the history. They serve if they hold nothing that
        the stream could hold too, and lack nothing of `past`.
        """
        until, timeout = self.manifest.counted_until, past.timeout
        earliest = first.visits.spans["first"].min(initial=first.time - timeout - LONGEST)
        others = (part for part in past.parts if part not in self.manifest.parts)
        lacks_some = any(chunk.since < until for part in others for chunk in part.chunks)
        if until + timeout > earliest or lacks_some or not self._has_counts:
            return Scorer(past, Counts(), MIN_TIME)
        return Scorer(past, self._stored_counts(), until + timeout)

    def counts(self, past: Past) -> Counts:
        """Count the version's whole history."""
        counts, since = Counts(), MIN_TIME
        if self._has_counts:
            counts, since = self._stored_counts(), self.manifest.counted_until
        for _, counted in past.counted(since):
            counts.add(counted)
        return counts

    def predictions(self, scored: Scored) -> list[Prediction]:
        (since, until), lasts = self.manifest.trained, scored.visits.spans["known"]
        in_sample = scored.in_history & (since <= lasts) & (lasts < until)
        timeout = self.manifest.rules.timeout
        return predictions_of(
            scored.visits, scored.scores, in_sample, self.name, timeout, self.holdout
        )

    def scores(self, visits: Visits, scores: Scores) -> list[Score]:
        return scores_of(visits, scores, self.name, self.holdout)

    @property
    def _has_counts(self) -> bool:
        """Those of format 1 lack the late buys, so its history is counted anew."""
        return self.manifest.format > 1

    def _stored_counts(self) -> Counts:
        counts = Counts()
        counts.restore(home.read_framed(self.folder / COUNTS))
        return counts
