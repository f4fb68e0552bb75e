"""The version that a worker serves, with the history that its counts hold besides the stream."""

from willbuy.engine.counts.tables import Counts
from willbuy.engine.scorer import Scorer
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.history import History
from willbuy.storage.history_reader import Past
from willbuy.storage.version import Version


class ServedModel:
    def __init__(self, settings: Settings, stream: str, version: Version | None) -> None:
        self.settings, self.version = settings, version
        self.history = History(settings)
        own = version.manifest.parts if version else ()
        # What was archived since the version was made has left the session log, but still counts.
        known = max((part.turn for part in own if part.stream == stream), default=0)
        newer = [p for p in self.history.index.parts if p.stream == stream and p.turn > known]
        self.past = Past(settings, [*own, *newer])
        self._foreign = {part for part in own if part.stream != stream}
        self._drops = version.manifest.drops if version else 0
        self._counts: Counts | None = None

    @property
    def basis(self) -> tuple[str, ...]:
        """Counts with the same basis hold the same visits at the same time."""
        return (f"drops:{self._drops}", *sorted(part.id for part in self._foreign))

    def differences(self, other: "ServedModel") -> Past | None:
        """Give the visits that only one of the two counts, or None if one cannot tell."""
        changed = self._foreign ^ other._foreign
        if self._drops != other._drops or not changed <= set(other.history.index.parts):
            return None
        return Past(self.settings, changed)

    def scorer(self, first: Finished) -> Scorer:
        self._counts = None
        if self.version:
            return self.version.scorer(self.past, first)
        return Scorer(self.past, Counts(), MIN_TIME)

    def counts(self) -> Counts:
        """Give the counts to use before the stream's time has started."""
        assert self.version
        if self._counts is None:
            self._counts = self.version.counts(self.past)
        return self._counts
