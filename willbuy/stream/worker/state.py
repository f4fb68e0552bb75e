"""The state that every worker builds from the session log, and the messages it owes."""

import numpy as np

from willbuy.engine.features.compute import Features, compute_features
from willbuy.engine.journal import Change
from willbuy.engine.kernel import Array
from willbuy.engine.scorer import Scorer
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.engine.sessions.prefixes import BRINGS_SCORE, LIVE_EVENTS, as_open
from willbuy.engine.sessions.timeline import AppliedBlock, Timeline
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.times import MIN_TIME, SECOND
from willbuy.storage.checkpoints import Checkpoint
from willbuy.stream.session_log.cursor import checkpoint_of
from willbuy.stream.session_log.manifest import StreamManifest
from willbuy.stream.session_log.reader import Blocks
from willbuy.stream.step_output import StepOutput
from willbuy.stream.worker import rejects
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.shards import OwnedShards

__all__ = ["LIVE_EVENTS", "WorkerState"]

_BLOCK_EVENTS = 50  # Applying a block costs about as much as this many more events in it.

_MAX_STALE = SECOND
"""Live scores are made with counts that are less than this behind the watermark."""


class WorkerState:
    """Not thread-safe: StateAccess lets one piece of work at it at a time."""

    def __init__(self, manifest: StreamManifest, served: ServedModel, timeline: Timeline) -> None:
        self.manifest, self.served, self.timeline = manifest, served, timeline
        self.scorer: Scorer | None = None  # until there is a watermark
        self.events_applied = 0
        self._to_score: list[Array] = []  # sessions that are owed a live score

    @property
    def has_counts(self) -> bool:
        return self.scorer is not None

    @property
    def owes_scores(self) -> bool:
        return bool(self._to_score)

    def apply(self, blocks: Blocks, shards: OwnedShards, output: StepOutput) -> None:
        for offset, data in blocks:
            self.events_applied += _BLOCK_EVENTS
            for result in self.timeline.apply(offset, data):
                if isinstance(result, Finished):
                    self._predict(result, shards, output)
                else:
                    self.events_applied += len(result.block.events)
                    self._note(result, offset, shards, output)
        counted_until = self.scorer.time if self.scorer else MIN_TIME
        if self._to_score and self.timeline.watermark.time - counted_until >= _MAX_STALE:
            self.finish(shards, output)

    def finish(self, shards: OwnedShards, output: StepOutput) -> None:
        """End the visits whose time has come."""
        self._predict(self.timeline.finish(), shards, output)

    def score_live(self, output: StepOutput) -> None:
        """Score the sessions that had an event since the last call, and are still open."""
        sessions, self._to_score = self._to_score, []
        if sessions and (version := self.served.version):
            visits = self.open_visits(np.unique(np.concatenate(sessions)))
            if len(visits):
                scores = version.model.score_open(self.features(visits))
                output.scores = version.scores(visits, scores)

    def open_visits(self, sessions: Array) -> Visits:
        """Give the latest open visit of each session that has one."""
        visits = self.timeline.sessions.visits(sessions, LIVE_EVENTS)
        return as_open(visits[np.diff(visits.spans["session"], append=0) != 0])

    def features(self, visits: Visits) -> Features:
        """Describe open visits with the counts of this moment."""
        counts = self.scorer.counts if self.scorer else self.served.counts()
        return compute_features(counts, as_open(visits), visits.spans["known"].copy())

    def swap(self, served: ServedModel) -> bool:
        """Serve another version, unless that takes other counts."""
        if self.scorer:
            changed = self.served.differences(served)
            if changed is None or not self.scorer.latest.cover(changed, self.scorer.time):
                return False
            self.scorer.past = served.past
        self.served = served
        return True

    def checkpoint(self) -> Checkpoint:
        """Give what changed. All visits that are due must have been finished."""
        checkpoint, scorer = checkpoint_of(self.manifest, self.timeline, whole=False), self.scorer
        head = checkpoint.head
        head.counted, head.events_applied = scorer.time if scorer else None, self.events_applied
        head.history_fingerprint = self.served.history_fingerprint
        counts = scorer.counts.changes() if scorer else Change(True, [])
        return Checkpoint(head, (*checkpoint.changes, counts))

    def _predict(self, finished: Finished, shards: OwnedShards, output: StepOutput) -> None:
        if finished.time == MIN_TIME:
            return
        self.scorer = self.scorer or self.served.scorer(finished)
        version, sessions = self.served.version, self.timeline.sessions

        def owed(spans: Array) -> Array:
            return shards.owes_visits(spans["session"], spans["known"] + sessions.timeout)

        if len(buys := finished.loose_buys.rows):
            output.loose_buys.append(buys[shards.owes_visits(buys["session"], buys["known"])])
        if len(buyers := finished.buyers) and self.served.settings.live:
            is_owned = shards.owes_block(buyers, self.timeline.offset)
            self._to_score.append(buyers[is_owned])
        model = version.model if version else None
        for scored in self.scorer.advance(finished, sessions, model, owed):
            assert version
            output.scored.append(scored)
            output.predictions += version.predictions(scored)

    def _note(
        self, applied: AppliedBlock, offset: int, shards: OwnedShards, output: StepOutput
    ) -> None:
        if len(places := applied.too_many):
            places = places[shards.owes_block(applied.block.events.rows["session"][places], offset)]
            output.rejects += rejects.of_bots(applied.block, places, self.timeline.watermark)
        events = applied.accepted[shards.owes_block(applied.accepted.rows["session"], offset)]
        output.events.append(events)
        if self.served.settings.live:
            self._to_score.append(events.rows["session"][BRINGS_SCORE[events.rows["kind"]]])
            if len(self._to_score) > 200:  # A long backlog: forget the sessions that have ended.
                sessions = np.unique(np.concatenate(self._to_score))
                self._to_score = [self.timeline.sessions.held(sessions)]
