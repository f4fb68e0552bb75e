"""Build a worker's state from the best that is stored. The session log supplies the rest."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from willbuy.engine.counts.tables import Counts
from willbuy.engine.scorer import Scorer
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage import home
from willbuy.storage.checkpoints import Saved, Store, snapshot_path
from willbuy.storage.history import History
from willbuy.storage.version import Version
from willbuy.stream.session_log import cursor
from willbuy.stream.session_log.manifest import AFRESH, StreamManifest
from willbuy.stream.session_log.positions import Position, Positions
from willbuy.stream.session_log.reader import LogReader
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.state import WorkerState
from willbuy.stream.worker.state_access import StateAccess

logger = logging.getLogger(__name__)
_Loaded = TypeVar("_Loaded")


@dataclass(frozen=True, slots=True)
class Recovery:
    settings: Settings
    manifest: StreamManifest
    store: Store
    reader: LogReader
    positions: Positions

    async def __call__(self, version: Version | None, access: StateAccess) -> WorkerState:
        """Take the newest of the local checkpoint, the snapshot and the history's cursor.

        Each of the three lies before every message that is still owed.
        """
        await self._rejoin_history()
        # The start first: the log is trimmed only after the history has taken its visits.
        start = (await self.reader.bounds()).start
        served = ServedModel(self.settings, self.manifest.id, version)
        archived = cursor.saved_cursor(self.manifest, served.history)
        offset = archived.head.offset if archived else 0
        for name, saved in await self._checkpoints(served, max(start, offset)):
            # A cursor that has rejoined a restored log differs from older state at its offset.
            is_rejoined = archived and cursor.RESTORED in archived.head.watermark.topic_ids.values()
            if is_rejoined and saved.head.offset == offset:
                continue
            load = partial(_unless_damaged, partial(self._restored, served, saved))
            if state := await access.compute(load):
                logger.info("Going on from %s, at block %d.", name, saved.head.offset)
                return state
        if offset < start:
            raise WillbuyError(
                f"The session log begins at offset {start}, and the history needs it from "
                f"{offset}. Restore the home from a newer backup. {AFRESH}"
            )
        timeline = await access.compute(partial(cursor.timeline_of, self.manifest, archived))
        return WorkerState(self.manifest, served, timeline)

    async def _rejoin_history(self) -> None:
        history = History(self.settings)
        if await cursor.is_lost(self.manifest, history, self.reader):
            with ExitStack() as stack:
                await asyncio.to_thread(stack.enter_context, history)
                await cursor.rejoin(self.manifest, history, self.reader)

    async def _checkpoints(self, served: ServedModel, start: int) -> list[tuple[str, Saved]]:
        """Give those that are of this log and this history, the newest first."""
        path, found = snapshot_path(self.settings, self.manifest.id), []
        sources = {
            "RocksDB": self.store.saved,
            "the snapshot": lambda: Saved(home.read_framed(path), path) if path.exists() else None,
        }
        for name, source in sources.items():
            if not (saved := _unless_damaged(source)) or saved.head.stream != self.manifest.id:
                continue
            head = saved.head
            if await self.reader.has_lost(head.offset, head.checksum):
                logger.warning("The state in %s is of a log that Kafka no longer has.", name)
            elif head.format == 1:  # It is rebuilt, but it proves what had been delivered.
                delivered = Position(head.offset, head.watermark.time)
                self.positions.note(dict.fromkeys(range(self.manifest.shards), delivered))
            elif head.offset >= start and head.history_fingerprint == served.history_fingerprint:
                found.append((name, saved))
        return sorted(found, key=lambda each: -each[1].head.offset)

    def _restored(self, served: ServedModel, saved: Saved) -> WorkerState:
        state = WorkerState(self.manifest, served, cursor.timeline_of(self.manifest, saved))
        state.events_applied = saved.head.events_applied
        if saved.head.counted is not None:
            counts = Counts()
            counts.restore(saved.journal(3))
            state.scorer = Scorer(served.past, counts, saved.head.counted)
        return state


def _unless_damaged(load: Callable[[], _Loaded]) -> _Loaded | None:
    """Pass over stored state that is damaged. Any other error is ours, and must not cost it."""
    try:
        return load()
    except home.Unreadable as error:
        logger.warning("Stored state cannot be read, and is rebuilt: %s", error)
        return None
