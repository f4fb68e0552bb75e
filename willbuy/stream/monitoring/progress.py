"""Count for how many seconds a partition, or the watermark, has not moved although it should."""

from collections.abc import Collection, Mapping

from aiokafka import TopicPartition

from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.times import MIN_TIME, SECOND
from willbuy.stream.kafka.topic_state import TopicState, offsets_in
from willbuy.stream.monitoring.summaries import RECENT, Partition


class PartitionWatch:
    def __init__(self, clicks_topic: str) -> None:
        self._clicks_topic = clicks_topic
        self._stuck: dict[int, tuple[int, int]] = {}  # by source: its offset, and the seconds

    def tick(self, watermark: Watermark, states: Mapping[str, TopicState]) -> None:
        """Call this once a second."""
        for number, each in self._partitions(watermark, states, ()).items():
            offset, (before, seconds) = watermark.sources[number].offset, self._stuck_at(number)
            should_move = each.lag or each.replaying or each.is_offline
            self._stuck[number] = offset, seconds + 1 if should_move and offset == before else 0

    def partitions(
        self,
        watermark: Watermark,
        states: Mapping[str, TopicState],
        owned: Collection[TopicPartition],
    ) -> list[Partition]:
        return list(self._partitions(watermark, states, owned).values())

    def _partitions(
        self,
        watermark: Watermark,
        states: Mapping[str, TopicState],
        owned: Collection[TopicPartition],
    ) -> dict[int, Partition]:
        found = {}
        for number, source in enumerate(watermark.sources):
            if source.is_open:
                partition = TopicPartition(source.topic, source.partition)
                offsets = offsets_in(states, partition)
                found[number] = Partition(
                    name=f"{source.topic}/{source.partition}",
                    is_buys=source.topic != self._clicks_topic,
                    owned=partition in owned,
                    lag=max(offsets.end - source.offset, 0) if offsets else 0,
                    replaying=source.replaying,
                    stuck_seconds=self._stuck_at(number)[1],
                    is_held=offsets is not None and offsets.stable <= source.offset < offsets.end,
                    is_offline=source.topic in states and not offsets,
                )
        return found

    def _stuck_at(self, source: int) -> tuple[int, int]:
        return self._stuck.get(source, (-1, 0))


class Standstill:
    """The seconds from the first to the latest event that got the stream no further.

    To get further, the watermark must move and an event must be accepted: idleness alone moves the
    watermark for a timeout, also while all that comes is too old, or a repeat.
    """

    def __init__(self) -> None:
        self.seconds = 0
        self._watermark, self._accepted, self._read = MIN_TIME, 0, 0
        self._since_first: int | None = None

    def tick(self, watermark: int, accepted: int, read: int) -> None:
        """Call this once a second, with the counts of events so far."""
        if self._since_first is not None:
            self._since_first += 1
        # Once such events have stopped coming, it is just a quiet shop.
        is_quiet = (self._since_first or 0) - self.seconds > RECENT // SECOND
        if (watermark != self._watermark and accepted != self._accepted) or is_quiet:
            self.seconds, self._since_first = 0, None
            self._watermark, self._accepted = watermark, accepted
        elif read != self._read:
            self.seconds = self._since_first = self._since_first or 0
        self._read = read
