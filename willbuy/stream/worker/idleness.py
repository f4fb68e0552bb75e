"""Decide which partitions are idle, and how far the watermark may move without events."""

from collections.abc import Mapping

from willbuy.engine.sessions.watermark import Idle, Watermark
from willbuy.schemas.times import MIN_TIME, SECOND

_LONGEST_TICK = 3 * SECOND  # A longer gap is an outage or a freeze, which shows no idleness.


class Idleness:
    """Call `tick` about once a second, and only with what Kafka has just answered."""

    def __init__(self, replay_silence: int) -> None:
        self._replay_silence = replay_silence
        self._time = MIN_TIME  # the event time that a quiet shop has come to by now
        self._seen: Watermark | None = None
        self._ticked_at = self._silent_for = 0
        self._earlier: dict[int, tuple[int, int]] = {}  # by source: an end, and `_time` then

    def tick(
        self, watermark: Watermark, now: int, quiet: Mapping[int, tuple[int, int]]
    ) -> list[Idle]:
        """`quiet` has the offset and the end of each source that brought no newer click lately."""
        self._advance(watermark, now)
        found, earlier, self._earlier = [], self._earlier, {}
        for number, (offset, end) in quiet.items():
            source, self._earlier[number] = watermark.sources[number], (end, self._time)
            # Under steady traffic it is seldom read to the end, but may be to that of a tick ago.
            end, time = (end, self._time) if offset >= end else earlier.get(number, (end, 0))
            if offset >= end and watermark.can_move(source):
                found.append(Idle(number, offset, time))
        if self._silent_for >= self._replay_silence:  # Its partitions need not be quiet for this.
            unmarked = (at for at, source in enumerate(watermark.sources) if source.ends_unmarked)
            found += [Idle(at, -1, MIN_TIME, ends_replay=True) for at in unmarked]
        return found

    def _advance(self, watermark: Watermark, now: int) -> None:
        seen, self._seen = self._seen, watermark
        passed, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK) if seen else 0, now
        self._time += passed
        if not seen or watermark.reached > seen.reached:
            self._time = watermark.reached
        if not seen or watermark.time > seen.time:
            self._time = max(self._time, watermark.time)
        self._time = min(self._time, watermark.idle_limit)
        is_replaying = any(source.replaying for source in watermark.sources)
        is_silent = seen and is_replaying and watermark.marks == seen.marks
        self._silent_for = self._silent_for + passed if is_silent else 0
