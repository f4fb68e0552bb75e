"""Write a checkpoint only when no worker could still need an earlier one."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from willbuy.storage.checkpoints import Checkpoint, Store
from willbuy.stream.session_log.reader import Position

_CHECKPOINT_SECONDS = 3
_SNAPSHOT_EFFORT = 500_000
_BYTES_AN_EFFORT = 50  # Applying one more event costs about as much as copying this many bytes.


class CheckpointWriter:
    """Holds a checkpoint back until every shard's messages up to it are delivered.

    A worker may take over any shard, and must then be able to go back to where that shard stands.
    """

    def __init__(self, store: Store, snapshot: Path) -> None:
        self.store, self._snapshot = store, snapshot
        self._thread = ThreadPoolExecutor(1, "disk")
        self._turn = asyncio.Lock()
        self.held: Checkpoint | None = None
        self._taken_at, self._offset = time.monotonic(), -1
        self._snapshot_effort = 0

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
        """Write the held checkpoint if it is safe. The leader also keeps the home's snapshot."""
        async with self._turn:  # Written twice, its changes would count twice.
            held = self.held
            if held and min(shards).offset >= held.head.offset:
                await self._on_disk(lambda: self._write(held, leads))
                self.held = None

    async def forget(self) -> None:
        """Drop the held checkpoint, as its state is being replaced."""
        async with self._turn:
            self.held, self._offset = None, -1

    def _write(self, checkpoint: Checkpoint, leads: bool) -> None:
        self.store.write(checkpoint)
        size = self._snapshot.stat().st_size if self._snapshot.exists() else 0
        effort = checkpoint.head.effort
        # Either way: a rebuild starts the effort anew, and has outdated the snapshot.
        if (
            leads
            and abs(effort - self._snapshot_effort) > _SNAPSHOT_EFFORT + size // _BYTES_AN_EFFORT
        ):
            self.store.snapshot(self._snapshot)
            self._snapshot_effort = effort

    def _on_disk(self, work: Callable[[], None]) -> Awaitable[None]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)
