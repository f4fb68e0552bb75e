"""The version that a worker serves, with the history that its counts hold besides the stream."""

from willbuy.engine.counts.tables import Counts
from willbuy.engine.scorer import Scorer
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.history import History, with_archived
from willbuy.storage.history_reader import Past
from willbuy.storage.version import Version


class ServedModel:
    def __init__(self, settings: Settings, stream: str, version: Version | None) -> None:
        self.settings, self.version = settings, version
        self.history = History(settings)
        self.past = with_archived(settings, version, self.history, stream)
        self._other_parts = {part for part in self.past.parts if part.stream != stream}
        self._left_out = f"drops:{version.manifest.drops if version else 0} holes:{self.past.holes}"
        self._counts: Counts | None = None

    @property
    def history_fingerprint(self) -> tuple[str, ...]:
        """Counts with the same fingerprint hold the same visits at the same watermark."""
        return (self._left_out, *sorted(part.id for part in self._other_parts))

    def differences(self, other: "ServedModel") -> Past | None:
        """Give the visits that only one of the two counts, or None if one cannot tell."""
        changed = self._other_parts ^ other._other_parts
        if self._left_out != other._left_out or not changed <= set(other.history.index.parts):
            return None
        return Past(self.settings, changed)

    def scorer(self, first: Finished) -> Scorer:
        self._counts = None
        if self.version:
            return self.version.scorer(self.past, first)
        return Scorer(self.past, Counts(), MIN_TIME)

    def counts(self) -> Counts:
        """Give the counts to use before the stream has a watermark."""
        assert self.version
        if self._counts is None:
            self._counts = self.version.counts(self.past)
        return self._counts
