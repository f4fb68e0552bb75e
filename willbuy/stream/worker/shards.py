"""Which sessions' messages a worker publishes."""

from collections.abc import Iterable, Mapping

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.schemas.times import MAX_TIME
from willbuy.stream.session_log.positions import Position


def shards_of(partitions: Iterable[int], click_partitions: int, shards: int) -> list[int]:
    """The worker that is assigned click partition i publishes the messages of shard i.

    If the topic has fewer partitions than it began with, each brings several shards.

    >>> shards_of([1], click_partitions=2, shards=5)
    [1, 3]
    """
    assigned = set(partitions)
    return [shard for shard in range(shards) if shard % click_partitions in assigned]


class OwnedShards:
    """This worker's shards, and how far the messages of each have been delivered."""

    def __init__(self, shards: int, positions: Mapping[int, Position]) -> None:
        self.positions = dict(positions)
        self._offsets, self._times = np.full(shards, MAX_TIME), np.full(shards, MAX_TIME)
        self.reach(Position())

    def succeeded_by(self, positions: Mapping[int, Position]) -> "OwnedShards":
        """Own these shards instead. Where it keeps one, this worker may know a later position."""
        later = {s: max(each, self.positions.get(s, each)) for s, each in positions.items()}
        return OwnedShards(len(self._offsets), later)

    def reach(self, position: Position) -> None:
        for shard, old in self.positions.items():
            self.positions[shard] = new = max(old, position)
            self._offsets[shard], self._times[shard] = new.offset, new.time

    def owes_block(self, sessions: Array, offset: int) -> Array:
        """Mark the sessions whose scores for the block at `offset` are this worker's to publish."""
        return self._offsets[sessions % len(self._offsets)] <= offset  # type: ignore[no-any-return]

    def owes_visits(self, sessions: Array, ends: Array) -> Array:
        """Mark the visits whose predictions are this worker's to publish."""
        return self._times[sessions % len(self._times)] <= ends  # type: ignore[no-any-return]
