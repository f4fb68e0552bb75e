"""Write a checkpoint only when no worker could still need an earlier one."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from willbuy.storage.checkpoints import Checkpoint, Store
from willbuy.stream.session_log.positions import Position

_CHECKPOINT_SECONDS = 3
_SNAPSHOT_EVENTS, _SNAPSHOT_SECONDS = 500_000, 6 * 3600
_BYTES_AN_EVENT = 50  # Applying one more event costs about as much as copying this many bytes.


@dataclass(frozen=True, slots=True)
class Snapshot:
    offset: int
    events_applied: int


class CheckpointWriter:
    """Holds a checkpoint back until every shard's messages up to it are delivered.

    A worker may take over any shard, and must then be able to go back to where that shard stands.
    """

    def __init__(self, store: Store, snapshot: Path) -> None:
        self.store, self._path = store, snapshot
        self._thread = ThreadPoolExecutor(1, "disk")
        self._lock = asyncio.Lock()
        self.held: Checkpoint | None = None
        self._taken_at, self._offset = time.monotonic(), -1
        self.snapshot: Snapshot | None = None  # the latest that this worker wrote
        self._started = time.time()

    def wants(self, offset: int, *, now: bool = False) -> bool:
        is_due = now or time.monotonic() - self._taken_at > _CHECKPOINT_SECONDS
        return is_due and self.held is None and offset != self._offset

    def hold(self, checkpoint: Checkpoint) -> None:
        self.held, self._taken_at, self._offset = (
            checkpoint,
            time.monotonic(),
            checkpoint.head.offset,
        )

    async def release(self, shards: list[Position], *, leads: bool) -> None:
        """Write the held checkpoint if it is safe. Who `leads` also keeps the home's snapshot."""
        async with self._lock:  # Written twice, its changes would count twice.
            held = self.held
            if held and min(shards).offset >= held.head.offset:
                await self._on_disk(lambda: self._write(held, leads))
                self.held = None

    async def forget(self) -> None:
        """Drop the held checkpoint, as its state is being replaced."""
        async with self._lock:
            self.held, self._offset = None, -1

    def _write(self, checkpoint: Checkpoint, leads: bool) -> None:
        self.store.write(checkpoint)
        head, stored = checkpoint.head, self._path.stat() if self._path.exists() else None
        # A rebuild counts the events from 0 again, and has outdated the snapshot too.
        events = abs(head.events_applied - (self.snapshot.events_applied if self.snapshot else 0))
        is_far = events > _SNAPSHOT_EVENTS + (stored.st_size if stored else 0) // _BYTES_AN_EVENT
        is_old = time.time() - (stored.st_mtime if stored else self._started) > _SNAPSHOT_SECONDS
        if leads and (is_far or is_old):
            self.store.snapshot(self._path)
            self.snapshot = Snapshot(head.offset, head.events_applied)

    def _on_disk(self, work: Callable[[], None]) -> Awaitable[None]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)
