"""What a worker publishes after a step, and what its monitoring learns from."""

from dataclasses import dataclass, field

from willbuy.engine.scorer import Scored
from willbuy.engine.sessions.events import Events, Rows
from willbuy.schemas.messages import Prediction, Reject, Score


@dataclass(slots=True)
class StepOutput:
    """What some blocks of the session log gave for this worker's shards."""

    events: list[Events] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    loose_buys: list[Rows] = field(default_factory=list)  # buys that are in no visit
