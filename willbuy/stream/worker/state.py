"""Stage two: the state that every worker builds from the session log, and the messages it owes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from willbuy.engine.features.compute import Features, compute_features
from willbuy.engine.journal import Change
from willbuy.engine.kernel import Array
from willbuy.engine.messages import scores_of
from willbuy.engine.scorer import Scored, Scorer
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.engine.sessions.timeline import AppliedBlock, Block, Timeline
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.events import BUY
from willbuy.schemas.messages import Prediction, Reject, Score
from willbuy.schemas.times import MAX_TIME, MIN_TIME
from willbuy.storage.checkpoints import Checkpoint, Head
from willbuy.stream.session_log.manifest import StreamManifest
from willbuy.stream.session_log.reader import Position
from willbuy.stream.worker import rejects
from willbuy.stream.worker.served_model import ServedModel

LIVE_EVENTS = 2_000
"""A session with more open events gets no live score: it is a bot's, and costly to sort."""


class OwnedShards:
    """The shards that this worker speaks for, and how far their messages have been delivered."""

    def __init__(self, shards: int, positions: Mapping[int, Position]) -> None:
        self.positions = dict(positions)
        self._offsets, self._times = np.full(shards, MAX_TIME), np.full(shards, MAX_TIME)
        self.reach(Position())

    def reach(self, position: Position) -> None:
        for shard, old in self.positions.items():
            self.positions[shard] = new = max(old, position)
            self._offsets[shard], self._times[shard] = new.offset, new.time

    def owes_block(self, sessions: Array, offset: int) -> Array:
        return self._offsets[sessions % len(self._offsets)] <= offset  # type: ignore[no-any-return]

    def owes_visits(self, sessions: Array, ends: Array) -> Array:
        return self._times[sessions % len(self._times)] <= ends  # type: ignore[no-any-return]


@dataclass(slots=True)
class StepOutput:
    """What some blocks gave for this worker's shards."""

    events: list[Events] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    chances: tuple[Array, Array] | None = None  # the sessions and probabilities of `scores`


class WorkerState:
    """Not thread-safe: the processor lets one piece of work at it at a time."""

    def __init__(self, manifest: StreamManifest, serving: ServedModel, timeline: Timeline) -> None:
        self.manifest, self.serving, self.timeline = manifest, serving, timeline
        self.scorer: Scorer | None = None  # until time starts
        self.effort = 0
        self._clicked: list[Array] = []  # sessions that are owed a live score

    @property
    def position(self) -> Position:
        return Position(self.timeline.offset, self.timeline.clock.time)

    @property
    def owes_scores(self) -> bool:
        return bool(self._clicked)

    def apply(self, records: list[tuple[int, bytes]], duty: OwnedShards, step: StepOutput) -> None:
        for offset, data in records:
            block = Block.decode(data)
            self.effort += 50 + len(block.events)
            for result in self.timeline.take(offset, block):
                if isinstance(result, Finished):
                    self._score(result, duty, step)
                else:
                    self._note(result, block, offset, duty, step)

    def finish(self, duty: OwnedShards, step: StepOutput) -> None:
        """End the visits whose time has come."""
        self._score(self.timeline.finish(), duty, step)

    def score_live(self, step: StepOutput) -> None:
        """Score the sessions that were clicked since the last call, and are still open."""
        clicked, self._clicked = self._clicked, []
        if clicked and (version := self.serving.version):
            visits = self.open_visits(np.unique(np.concatenate(clicked)))
            if len(visits):
                scores = version.model.score_open(self.describe(visits))
                step.scores = scores_of(visits, scores, version.name)
                step.chances = visits.spans["session"], scores.probability

    def open_visits(self, sessions: Array) -> Visits:
        """Give the latest open visit of each session that has one."""
        visits = self.timeline.sessions.visits(sessions, LIVE_EVENTS)
        return visits[np.diff(visits.spans["session"], append=0) != 0]

    def describe(self, visits: Visits) -> Features:
        """Describe open visits with the counts of this moment."""
        counts = self.scorer.counts if self.scorer else self.serving.counts()
        return compute_features(counts, visits, visits.spans["last"].copy())

    def swap(self, serving: ServedModel) -> bool:
        """Serve another version, unless that takes other counts."""
        if self.scorer:
            changed = self.serving.differences(serving)
            if changed is None or not self.scorer.latest.cover(changed, self.scorer.time):
                return False
            self.scorer.past = serving.past
        self.serving = serving
        return True

    def checkpoint(self) -> Checkpoint:
        """Give what changed. All visits that are due must have been finished."""
        timeline, scorer = self.timeline, self.scorer
        head = Head(
            stream=self.manifest.id,
            offset=timeline.offset,
            clock=timeline.clock.copy(),
            counted=scorer.time if scorer else None,
            basis=self.serving.basis,
            effort=self.effort,
        )
        counts = scorer.counts.changes() if scorer else Change(True, [])
        return Checkpoint(head, (timeline.sessions.changes(), counts))

    def _score(self, finished: Finished, duty: OwnedShards, step: StepOutput) -> None:
        if finished.time == MIN_TIME:
            return
        self.scorer = self.scorer or self.serving.scorer(finished)
        version, sessions = self.serving.version, self.timeline.sessions

        def owed(spans: Array) -> Array:
            return duty.owes_visits(spans["session"], spans["last"] + sessions.timeout)

        model = version.model if version else None
        for scored in self.scorer.advance(finished, sessions, model, owed):
            assert version
            step.scored.append(scored)
            step.predictions += version.predictions(scored)

    def _note(
        self, taken: AppliedBlock, block: Block, offset: int, duty: OwnedShards, step: StepOutput
    ) -> None:
        for reason, places in (("late", taken.late), ("too_many_clicks", taken.too_many)):
            if len(places):
                places = places[duty.owes_block(block.events.rows["session"][places], offset)]
                step.rejects += rejects.of_events(block, places, reason, self.manifest.sources)
        events = taken.accepted[duty.owes_block(taken.accepted.rows["session"], offset)]
        step.events.append(events)
        if self.serving.settings.live:
            self._clicked.append(events.rows["session"][events.rows["kind"] != BUY])
            if len(self._clicked) > 200:  # A long backlog: forget the sessions that have ended.
                clicked = np.unique(np.concatenate(self._clicked))
                self._clicked = [self.timeline.sessions.held(clicked)]
