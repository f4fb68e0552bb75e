"""The one verdict that `status`, `/metrics` and the dashboard give."""

from collections.abc import Iterator

from willbuy.schemas.times import DAY, HOUR, SECOND, format_instant
from willbuy.storage.rounds import Round
from willbuy.stream.monitoring import input_checks, traffic_checks
from willbuy.stream.monitoring.findings import Problem, Verdict
from willbuy.stream.monitoring.summaries import Summary, newest_of, running

_FAILED_ROUNDS = 2
_UNREACHABLE_SECONDS = 3  # A broker's restart costs one question, and the next goes to another.


def judge(summaries: list[Summary], latest: Round | None, patience: int, now: int) -> Verdict:
    """A state that is usual for a moment becomes a problem after half of the `patience`."""
    retrainer = list(_retrainer(latest, now))
    if not (alive := running(summaries, now)):
        absent = Problem("no_worker", "No worker is running.", "Start one with `willbuy worker`.")
        return Verdict([absent, *retrainer])
    seconds = patience / 2 / SECOND
    # While something that the workers need is away, they and their partitions are not to blame.
    stopped = list(_waits(alive)) or [*_stalls(alive, seconds), *input_checks.stuck(alive, seconds)]
    problems = [
        *stopped,
        *_losses(alive, now),
        *traffic_checks.problems(summaries, alive, now),
        *_upkeep(alive),
        *_versions(alive, patience // 2, now),
        *retrainer,
    ]
    notes = [
        *(() if stopped else input_checks.notes(alive)),
        *_possible_losses(alive, now),
        *traffic_checks.notes(summaries),
    ]
    return Verdict(problems, notes)


def kafka_unreachable(cause: str) -> Problem:
    remedy = "Check Kafka and the way to it. Workers wait for it, and then go on by themselves."
    return Problem("kafka_unreachable", cause, remedy)


def _waits(alive: list[Summary]) -> Iterator[Problem]:
    if cut_off := [each for each in alive if each.unreachable_seconds >= _UNREACHABLE_SECONDS]:
        seconds = max(each.unreachable_seconds for each in cut_off)
        whom = "" if len(cut_off) == len(alive) else f" by {', '.join(e.name for e in cut_off)}"
        yield kafka_unreachable(f"Kafka cannot be reached{whom}: no answer for {seconds:,} s.")
    for service in dict.fromkeys(filter(None, (each.waiting_for for each in alive))):
        yield Problem(
            "worker_waiting",
            f"Records wait, and cannot be read for now: {service.rstrip('.')}.",
            "Bring that service back. Workers then go on by themselves.",
        )


def _stalls(alive: list[Summary], seconds: float) -> Iterator[Problem]:
    for each in alive:
        if each.stalled_seconds >= seconds:
            yield Problem(
                "worker_stalled",
                f"Worker {each.name} makes no progress.",
                "Read its log. It exits after --patience, and loses nothing when started again.",
            )


def _losses(alive: list[Summary], now: int) -> Iterator[Problem]:
    gaps = [gap for gap in newest_of(alive).totals.gaps if gap.records and now - gap.at < DAY]
    if gaps:
        more = f" There were {len(gaps)} such gaps in the last day." if len(gaps) > 1 else ""
        yield Problem(
            "records_lost",
            f"Input was lost: {gaps[-1].what}{more}",
            "Raise the topic's retention, and give `willbuy retrain` that period's files if you "
            "have them. This clears after a day.",
        )


def _possible_losses(alive: list[Summary], now: int) -> Iterator[str]:
    for gap in newest_of(alive).totals.gaps:
        if gap.records is None and now - gap.at < DAY:
            yield f"At {format_instant(gap.at)}: {gap.what}"


def _upkeep(alive: list[Summary]) -> Iterator[Problem]:
    for each in alive:
        if each.clock_ahead:
            yield Problem(
                "clock_refused",
                f"Kafka refuses the time of worker {each.name} as too far ahead.",
                "Set that machine's clock, or the brokers', and start the worker again.",
            )
        if each.archive_failure:
            yield Problem(
                "archive_failing",
                f"The session log cannot be archived, and grows: {each.archive_failure}",
                "Mend the cause. The worker tries again every minute.",
            )
        if each.write_failure:
            yield Problem(
                "summary_unwritten",
                f"Worker {each.name} cannot write its summary: {each.write_failure}",
                "Check the home's space and rights. Until then `willbuy status` misses the worker.",
            )


def _versions(alive: list[Summary], grace: int, now: int) -> Iterator[Problem]:
    for why in dict.fromkeys(filter(None, (each.refusal for each in alive))):
        yield Problem(
            "model_refused",
            f"The promoted model is not served. {why}",
            "Run `willbuy models rollback`, or `willbuy retrain`.",
        )
    is_swapping = now - max(each.serving_since for each in alive) < grace
    if len({each.model for each in alive}) > 1 and not is_swapping:
        served = ", ".join(f"{each.name} serves {each.model or 'none'}" for each in alive)
        yield Problem(
            "versions_differ",
            f"Workers serve different versions: {served}.",
            "Read the log of the one that is behind, and start it again.",
        )


def _retrainer(latest: Round | None, now: int) -> Iterator[Problem]:
    if latest and latest.failures >= _FAILED_ROUNDS:
        yield Problem(
            "retrainer_failing",
            f"The retrainer keeps failing: {latest.failures} rounds in a row. {latest.why}",
            "Mend the cause. The current model serves meanwhile.",
        )
    elif latest and latest.every and now > latest.at + 2 * latest.every + HOUR:
        yield Problem(
            "retrainer_stopped",
            f"The retrainer has stopped: its last round ended at {format_instant(latest.at)}.",
            "Start `willbuy retrain --every` again.",
        )
