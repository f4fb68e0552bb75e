"""Find what holds the watermark back. While it stands still, no visit ends."""

from collections.abc import Iterable, Iterator

from willbuy.schemas.times import format_instant
from willbuy.stream.monitoring.findings import Problem, ProblemCode
from willbuy.stream.monitoring.summaries import Partition, Summary, newest_of

_NAMED = 4
_NOTED_SECONDS = 3

_CAUSES: dict[ProblemCode, tuple[str, str]] = {
    "partition_offline": (
        "its leader does not answer",
        "Bring that broker back. Workers then go on by themselves.",
    ),
    "partition_unowned": ("no worker has taken it", "Read the workers' logs, or start another."),
    "partition_unread": ("its records wait, and are not read", "Restart its worker."),
    "replay_interrupted": (
        "a replay stopped halfway, and holds time back",
        "Run the same replay again, which resumes. Other traffic also ends the wait.",
    ),
    "open_transaction": (
        "an open transaction holds its records back",
        "Make its producer commit or abort. Kafka's `kafka-transactions.sh` finds the producer.",
    ),
}


def stuck(alive: list[Summary], seconds: float) -> list[Problem]:
    """Give the most specific causes that are known."""
    return (
        list(_missing_topics(alive))
        or list(_partitions(alive, seconds))
        or list(_watermark(alive, seconds))
    )


def notes(alive: list[Summary]) -> Iterator[str]:
    """A producer may keep a transaction open for a while, as a matter of course."""
    owned = _owned(alive).values()
    held = [each for each in owned if each.is_held and each.stuck_seconds >= _NOTED_SECONDS]
    if held:
        longest = max(each.stuck_seconds for each in held)
        yield f"An open transaction has held {_names(held)} for {longest} s. Its records wait."


def _missing_topics(alive: list[Summary]) -> Iterator[Problem]:
    for topic in dict.fromkeys(topic for each in alive for topic in each.missing_topics):
        yield Problem(
            "topic_missing",
            f"The input topic {topic} does not exist.",
            "Create it again. Workers then read it from its start.",
        )


def _partitions(alive: list[Summary], seconds: float) -> Iterator[Problem]:
    if any(e.unready_seconds is not None and e.unready_seconds < seconds for e in alive):
        return  # Partitions are changing hands.
    owned, found = _owned(alive), dict[ProblemCode, list[Partition]]()
    for seen in alive[0].partitions:
        partition = owned.get(seen.name, seen)
        if not partition.owned or partition.stuck_seconds >= seconds:
            found.setdefault(_cause(partition), []).append(partition)
    for code, partitions in found.items():
        cause, remedy = _CAUSES[code]
        yield Problem(code, f"A partition is stuck ({_names(partitions)}): {cause}.", remedy)


def _cause(partition: Partition) -> ProblemCode:
    if partition.is_offline:
        return "partition_offline"
    if not partition.owned:
        return "partition_unowned"
    if partition.lag and not partition.is_held:
        return "partition_unread"
    return "replay_interrupted" if partition.replaying else "open_transaction"


def _watermark(alive: list[Summary], seconds: float) -> Iterator[Problem]:
    if any(each.standstill_seconds >= seconds for each in alive):
        newest = newest_of(alive)
        where = f"is at {format_instant(newest.time)}" if newest.time else "has not begun"
        yield Problem(
            "watermark_stuck",
            f"Events are read, but do not move event time, which {where}.",
            "Check the events' times with `willbuy check`: they may be far behind the stream's, "
            f"all the same, or repeats. The partition that is most behind is {newest.holds_time}.",
        )


def _owned(alive: list[Summary]) -> dict[str, Partition]:
    return {each.name: each for summary in alive for each in summary.partitions if each.owned}


def _names(partitions: Iterable[Partition]) -> str:
    names = [each.name for each in partitions]
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
