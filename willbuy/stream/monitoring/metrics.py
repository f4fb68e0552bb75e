"""One worker's figures for Prometheus, which adds the workers up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from willbuy.storage.rounds import Outcome
from willbuy.stream.monitoring.activity import Activity
from willbuy.stream.monitoring.findings import ProblemCode
from willbuy.stream.monitoring.overview import Overview
from willbuy.stream.monitoring.summaries import Summary


@dataclass(frozen=True, slots=True)
class Metrics:
    summary: Summary
    activity: Activity
    overview: Overview

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> list[Metric]:
        return [*self._counters(), *self._gauges(), *self.activity.latency.collect()]

    def _counters(self) -> Iterator[Metric]:
        summary, outcomes = self.summary, self.activity.outcomes
        for name, meaning, value in (
            ("events", "Clicks, carts and buys taken.", summary.events),
            ("ignored", "Records of other event types.", sum(summary.ignored_types.values())),
            ("scores", "Live scores published.", self.activity.scores),
            ("predictions", "Predictions published.", summary.predictions),
            ("judged_visits", "Ended visits that are labelled and not in sample.", outcomes.visits),
            ("predicted_buyers", "The sum of the judged visits' probabilities.", outcomes.expected),
            ("actual_buyers", "Judged visits that bought.", outcomes.buyers),
        ):
            yield CounterMetricFamily(f"willbuy_{name}", meaning, value)
        totals = summary.totals
        fates = {
            "accepted": totals.accepted,
            "repeated": totals.repeated,
            "backfilled": totals.backfilled,
        }
        mistimed = {"late": totals.late, "corrected": totals.corrected}
        yield CounterMetricFamily(
            "willbuy_stream_stray_context", "Context events in no visit.", totals.stray_context
        )
        for name, meaning, label, counts in (
            ("rejects", "Records refused.", "reason", summary.rejects),
            ("ignored_by_type", "Records ignored.", "type", summary.ignored_types),
            ("emptied", "Values that could not be read.", "field", summary.emptied),
            ("stream_events", "All events of the whole stream.", "fate", fates),
            ("stream_mistimed_events", "Those accepted with a wrong time.", "how", mistimed),
        ):
            yield _labelled(CounterMetricFamily, name, meaning, label, counts)

    def _gauges(self) -> Iterator[Metric]:
        summary, latest, now = self.summary, self.overview.round, self.overview.at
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
        found = {each.code for each in self.overview.problems}
        problems = {code: int(code in found) for code in get_args(ProblemCode)}
        for name, meaning, label, values in (
            ("problem", "1 while `willbuy status` names this problem.", "code", problems),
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
            yield _labelled(GaugeMetricFamily, name, meaning, label, values)


def _labelled(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, int],
) -> Metric:
    family = kind(f"willbuy_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _age(instant: int | None, now: float) -> float | None:
    return None if instant is None else now - instant
