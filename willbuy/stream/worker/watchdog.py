"""End a worker that is stuck, so that its supervisor starts it again."""

import time

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import SECOND, parse_duration
from willbuy.stream.worker.intake import Intake
from willbuy.stream.worker.processor import BEHIND_BLOCKS, LogProcessor, Phase


class Watchdog:
    """It counts ticks, not seconds: a worker that was frozen has not been failing meanwhile."""

    def __init__(self, settings: Settings, intake: Intake, processor: LogProcessor) -> None:
        self._settings, self._intake, self._processor = settings, intake, processor
        self._progress: object = None
        self.stalled_seconds = 0

    def tick(self, *, is_waiting: bool) -> None:
        """A worker `is_waiting` while a service that it needs is away. A restart would not help."""
        processor, progress = self._processor, self._measure()
        is_idle = processor.phase is Phase.READY and not self._intake.lag and not processor.lag
        is_well = is_waiting or is_idle or progress != self._progress
        self.stalled_seconds, self._progress = 0 if is_well else self.stalled_seconds + 1, progress
        if self.stalled_seconds * SECOND > parse_duration(self._settings.patience):
            raise WillbuyError(
                f"The worker has made no progress for {self._settings.patience}. Check Kafka at "
                f"{self._settings.brokers}, and start it again; nothing is lost."
            )

    def _measure(self) -> object:
        """Give something that changes for as long as work gets done."""
        processor = self._processor
        if processor.access.busy_seconds > 1:
            return round(time.process_time())  # A rebuild is one long step.
        if processor.phase is Phase.READY and self._intake.lag and processor.lag <= BEHIND_BLOCKS:
            return self._intake.offsets  # Other workers would keep the log moving.
        return processor.offset
