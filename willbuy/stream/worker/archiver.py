"""Keep the session log short when no retrainer archives it."""

import asyncio
import logging
import time

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage.history import HistoryBusy
from willbuy.stream.session_log.archive import archive_up_to
from willbuy.stream.worker.checkpoint_writer import Snapshot

logger = logging.getLogger(__name__)

_MAX_DEFERRED_EVENTS = 20_000_000
_RETRY_SECONDS = 60


class Archiver:
    """It archives up to the home's snapshot, so that a new worker can still start from that."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._retry_at = settings, 0.0
        self._archived: Snapshot | None = None
        self._seen: Snapshot | None = None
        self.failure: str | None = None

    async def archive_if_due(self, newest: Snapshot | None, *, is_behind: bool) -> None:
        # The snapshot of the last call: by now the other workers' checkpoints are past it too.
        snapshot, self._seen = self._seen, newest
        if not snapshot or snapshot == self._archived or time.monotonic() < self._retry_at:
            return
        waiting = snapshot.events_applied - (self._archived.events_applied if self._archived else 0)
        if is_behind and waiting < _MAX_DEFERRED_EVENTS:  # The backlog comes first.
            return
        try:
            await asyncio.to_thread(archive_up_to, self._settings, snapshot.offset)
        except HistoryBusy:
            return
        except (WillbuyError, OSError) as error:
            logger.error("The session log cannot be archived, and grows: %s", error)
            self.failure, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
            return
        self._archived, self.failure = snapshot, None
        logger.info("Archived the session log up to block %d.", snapshot.offset)
