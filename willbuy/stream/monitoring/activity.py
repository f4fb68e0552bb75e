"""What this worker has done for its own shards since it started."""

import time
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
from prometheus_client import Histogram

from willbuy.engine.kernel import Array
from willbuy.engine.scorer import Scored
from willbuy.engine.sessions.events import IS_CLICK
from willbuy.engine.sessions.watermark import Watermark
from willbuy.ingest.decoding import Decoded
from willbuy.ingest.validation import add_bounded
from willbuy.schemas.events import BUY
from willbuy.schemas.messages import Prediction
from willbuy.schemas.times import MIN_TIME
from willbuy.stream.monitoring.hourly import Hourly
from willbuy.stream.monitoring.live_quality import Outcomes, Quality
from willbuy.stream.step_output import StepOutput

_PRIOR_BUYERS, _PRIOR_CLICKS = 4, 1000  # a modest shop's rate, until this one has shown its own


@dataclass(slots=True)
class Buying:
    """How long buys have been absent, in clicks: a shop with no visitors misses no buys.

    It goes by event time, since the buys of a backlog are read long before their clicks.
    """

    last: int = MIN_TIME
    clicks_since: int = 0
    _clicks: int = 0
    _buyers: int = 0

    @property
    def missed_buyers(self) -> float:
        usual = (self._buyers + _PRIOR_BUYERS) / (self._clicks - self.clicks_since + _PRIOR_CLICKS)
        return self.clicks_since * usual

    def add(self, rows: Array) -> None:
        is_buy = rows["kind"] == BUY
        if is_buy.any():
            self._buyers += len(np.unique(rows["session"][is_buy]))
            if (newest := int(rows["ts"][is_buy].max())) > self.last:
                self.last, self.clicks_since = newest, 0
        times = rows["ts"][rows["labelled"] & IS_CLICK[rows["kind"]]]
        self._clicks += len(times)
        self.clicks_since += int(np.count_nonzero(times > self.last))


@dataclass(slots=True)
class Clicking:
    """How long clicks have been absent, in records of other types and in rejects."""

    records_since: int = 0
    _records: int = 0  # before those
    _clicks: int = 0

    @property
    def missed_clicks(self) -> float:
        return self.records_since * (self._clicks + 1) / (self._records + 1)

    def add(self, clicks: int, other_records: int) -> None:
        self.records_since += other_records
        if clicks:
            self._clicks += clicks
            self._records += clicks + self.records_since
            self.records_since = 0


def _latency() -> Histogram:
    return Histogram(
        "willbuy_latency_seconds",
        "From the sending of a batch's newest record until Kafka has the batch's results.",
        buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300),
        registry=None,
    )


@dataclass(slots=True)
class Activity:
    rejects: Counter[str] = field(default_factory=Counter)
    events: int = 0
    predictions: int = 0
    in_sample: int = 0  # of the predictions
    unlabelled: int = 0
    scores: int = 0
    ignored_types: Counter[str] = field(default_factory=Counter)
    emptied: Counter[str] = field(default_factory=Counter)  # values that were unreadable, by field
    records: int = 0  # that this worker's intake has read, a replay's marks included
    browsing_events: int = 0  # the events among them that are not buys, and so move event time
    waiting_for: str | None = None  # why records cannot be decoded now, while a service is away
    last_prediction: int | None = None
    buying: Buying = field(default_factory=Buying)
    clicking: Clicking = field(default_factory=Clicking)
    hourly: Hourly = field(default_factory=Hourly)
    quality: Quality = field(default_factory=Quality)
    outcomes: Outcomes = field(default_factory=Outcomes)  # `quality` forgets the oldest
    latency: Histogram = field(default_factory=_latency)

    def note_decoded(self, records: int, decoded: Decoded) -> None:
        """Note records that the intake has put in the session log."""
        self.records += records
        add_bounded(self.ignored_types, decoded.ignored_types)
        self.emptied.update(decoded.emptied)
        kinds = decoded.events.rows["kind"]
        clicks, browsing = (
            int(np.count_nonzero(IS_CLICK[kinds])),
            int(np.count_nonzero(kinds != BUY)),
        )
        self.browsing_events += browsing
        self.clicking.add(clicks, browsing - clicks + decoded.ignored + len(decoded.rejects))

    def record(self, step: StepOutput, watermark: Watermark) -> None:
        """Note a step whose messages have been delivered."""
        now = time.time()
        for events in step.events:
            self.events += len(events)
            self.buying.add(events.rows)
        if any(map(len, step.events)):
            self.latency.observe(max(now - watermark.sent / 1000, 0))
        self.scores += len(step.scores)
        start = 0
        for scored in step.scored:
            self._note_ended(scored, step.predictions[start : start + len(scored.visits)])
            start += len(scored.visits)
            self.last_prediction = int(now * 1000)
        for buys in step.loose_buys:
            self.hourly.add_loose_buys(buys, watermark.timeout)
        self.predictions += len(step.predictions)

    def _note_ended(self, scored: Scored, predictions: list[Prediction]) -> None:
        self.outcomes += self.quality.add(scored, predictions)
        self.hourly.add_visits(scored)
        self.in_sample += sum(map(attrgetter("in_sample"), predictions))
        self.unlabelled += int(np.count_nonzero(~scored.visits.spans["labelled"]))
