"""Load the version that the registry points to, when that changes."""

import asyncio
import logging
import time

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage.registry import Pointer, Registry
from willbuy.storage.version import Version
from willbuy.stream.worker.processor import LogProcessor
from willbuy.stream.worker.served_model import ServedModel

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 3


class ModelUpdates:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._registry = settings, Registry(settings)
        self._served = self._registry.pointer()
        self._refused: tuple[Pointer | None, float] = None, 0.0  # and when to try it again
        self.refusal: str | None = None  # why the promoted version is not served

    def first(self) -> Version | None:
        return self._registry.load() if self._served.current else None

    async def swap_if_promoted(self, processor: LogProcessor, stream: str) -> None:
        pointer, (refused, retry_at) = None, self._refused
        try:
            pointer = self._registry.pointer()
            if pointer == self._served:
                self.refusal = None
                return
            if pointer == refused and time.monotonic() < retry_at:
                return
            version = await asyncio.to_thread(self._registry.load, pointer.current)
            served = ServedModel(self._settings, stream, version)
        except (WillbuyError, OSError) as error:
            if str(error) != self.refusal:
                logger.error("Not swapping: %s", error)
            self.refusal, self._refused = str(error), (pointer, time.monotonic() + _RETRY_SECONDS)
            return
        await processor.swap(served)
        self._served, self.refusal = pointer, None
        logger.info("Serving model %s.", version.name)
