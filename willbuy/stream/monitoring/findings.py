"""What the verdict on a stream is made of. docs/runbook.md has a row for each code."""

from typing import Literal

import msgspec

ProblemCode = Literal[
    "kafka_unreachable",
    "no_worker",
    "worker_stalled",
    "worker_waiting",
    "clock_refused",
    "archive_failing",
    "summary_unwritten",
    "topic_missing",
    "partition_offline",
    "partition_unowned",
    "partition_unread",
    "open_transaction",
    "replay_interrupted",
    "watermark_stuck",
    "records_lost",
    "no_events",
    "many_rejects",
    "buys_stopped",
    "event_mix_departs",
    "buy_rate_departs",
    "versions_differ",
    "model_refused",
    "retrainer_failing",
    "retrainer_stopped",
]
"""Alert rules name these, so a code never changes its meaning."""


class Problem(msgspec.Struct, frozen=True):
    code: ProblemCode
    cause: str
    remedy: str


class Verdict(msgspec.Struct):
    """All is well if there are no problems. Notes are worth knowing, and need no action."""

    problems: list[Problem]
    notes: list[str] = []
