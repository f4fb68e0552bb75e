"""One worker's figures for Prometheus, which adds the workers up."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from willbuy.schemas.times import wall_clock
from willbuy.storage.rounds import Outcome, Round
from willbuy.stream.monitoring.activity import Activity
from willbuy.stream.monitoring.summaries import Summary


@dataclass(frozen=True, slots=True)
class Metrics:
    summary: Summary
    activity: Activity
    round: Round | None

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> list[Metric]:
        return [*self._counters(), *self._gauges(), *self.activity.latency.collect()]

    def _counters(self) -> Iterator[Metric]:
        summary, outcomes = self.summary, self.activity.outcomes
        for name, meaning, value in (
            ("events", "Clicks, carts and buys taken.", summary.events),
            ("ignored", "Records of other event types.", summary.ignored),
            ("scores", "Live scores published.", self.activity.scores),
            ("predictions", "Predictions published.", summary.predictions),
            ("judged_visits", "Ended visits that are labelled and not in sample.", outcomes.visits),
            ("predicted_buyers", "The sum of the judged visits' probabilities.", outcomes.expected),
            ("actual_buyers", "Judged visits that bought.", outcomes.buyers),
        ):
            yield CounterMetricFamily(f"willbuy_{name}", meaning, value)
        rejects = CounterMetricFamily("willbuy_rejects", "Records refused.", labels=["reason"])
        for reason, count in summary.rejects.items():
            rejects.add_metric([reason], count)
        yield rejects

    def _gauges(self) -> Iterator[Metric]:
        summary, latest, now = self.summary, self.round, wall_clock()
        owned = [each for each in summary.partitions if each.owned]
        for name, meaning, value in (
            ("ready", "1 once the worker has its partitions.", summary.unready_seconds is None),
            ("open_sessions", "Open sessions of the whole stream.", summary.open_sessions),
            ("missed_buyers", "Buyers usual for the clicks since a buy.", summary.missed_buyers),
            ("model_refused", "1 if the promoted model is not served.", bool(summary.refusal)),
            ("retrain_failures", "Failed rounds in a row.", latest.failures if latest else 0),
        ):
            yield GaugeMetricFamily(f"willbuy_{name}", meaning, value)
        for name, meaning, ms in (
            ("event_time_delay", "The wall clock less event time.", _age(summary.time, now)),
            ("model_age", "Since the model was trained.", _age(summary.model_created, now)),
            ("last_buy_timestamp", "The newest buy's own time.", summary.last_buy),
            ("last_prediction_timestamp", "When one was last published.", summary.last_prediction),
            ("last_retrain_timestamp", "When the last round ended.", latest.at if latest else None),
        ):
            seconds = None if ms is None else ms / 1000
            yield GaugeMetricFamily(f"willbuy_{name}_seconds", meaning, seconds)
        lags = {each.name: each.lag for each in owned}
        stuck = {each.name: each.stuck_seconds for each in owned}
        outcomes = {each: int(each == latest.outcome) for each in get_args(Outcome) if latest}
        model = {summary.model: 1} if summary.model else {}
        for name, meaning, label, values in (
            ("lag_records", "Records that wait.", "partition", lags),
            ("stuck_seconds", "How long it has waited and not moved.", "partition", stuck),
            (
                "holds_time",
                "The partition that is most behind.",
                "partition",
                {summary.holds_time: 1},
            ),
            ("model_info", "The version that serves.", "version", model),
            ("last_retrain_outcome", "1 for the last round's outcome.", "outcome", outcomes),
        ):
            family = GaugeMetricFamily(f"willbuy_{name}", meaning, labels=[label])
            for key, each in values.items():
                family.add_metric([key], each)
            yield family


def _age(instant: int | None, now: float) -> float | None:
    return None if instant is None else now - instant
