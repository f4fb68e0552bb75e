"""What this worker has done since it started."""

from collections import Counter
from dataclasses import dataclass, field

from willbuy.engine.clock import Clock
from willbuy.stream.replica import Step


@dataclass(slots=True)
class Activity:
    rejects: Counter[str] = field(default_factory=Counter)
    events: int = 0
    predictions: int = 0
    refusal: str | None = None  # why the promoted version is not served

    def record(self, step: Step, clock: Clock) -> None:
        """Note a step whose messages have been delivered."""
        self.events += sum(map(len, step.events))
        self.predictions += len(step.predictions)
