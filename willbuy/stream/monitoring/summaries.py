"""What each worker says of itself. The dashboard and `willbuy status` read all of them."""

from contextlib import suppress
from pathlib import Path

import msgspec

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Explained, Prediction
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import wall_clock
from willbuy.storage import home
from willbuy.stream.monitoring.live_quality import Quality

_KEPT = 64  # files of a stream, with those of workers that have stopped


class Second(msgspec.Struct, array_like=True):
    """What happened in one second of the wall clock."""

    at: int
    events: int
    rejects: int
    lag: int


class Partition(msgspec.Struct):
    name: str
    is_buys: bool
    owned: bool
    lag: int  # records that have not been applied
    replaying: bool
    stuck_seconds: int  # how long it has had records or a replay to go on with, and has not moved


class Lead(Explained, kw_only=True):
    """An open session that may buy, with the items of its latest clicks."""

    clicked: list[str]


class Summary(home.Document, kw_only=True):
    """Counts are since the worker started, and of its own shards. Times are milliseconds."""

    name: str
    url: str
    at: int = 0
    stopped: bool = False
    unready_seconds: int | None  # None once it is ready
    stalled_seconds: int
    model: str | None
    model_created: int | None
    refusal: str | None
    events: int
    predictions: int
    ignored: int
    rejects: dict[str, int]
    seconds: list[Second]
    partitions: list[Partition]
    time: int | None  # event time
    holds_time: str  # the partition with the earliest time
    open_sessions: int
    last_buy: int | None  # in event time
    last_prediction: int | None
    clicks_since_buy: int
    missed_buyers: float  # how many buyers those clicks would usually bring
    quality: Quality
    likeliest: list[Lead]
    left: list[Prediction]

    @property
    def lag(self) -> int:
        return sum(partition.lag for partition in self.partitions if partition.owned)


class Summaries:
    def __init__(self, settings: Settings, stream: str) -> None:
        self._folder = settings.home_path / "workers" / stream

    def write(self, worker: str, summary: Summary) -> None:
        stamped = msgspec.structs.replace(summary, at=wall_clock())
        home.write_bytes(self._folder / f"{worker}.json", [home.encode(stamped)])

    def read(self) -> list[Summary]:
        """Pass over what cannot be read: its worker writes it again within seconds, or is gone."""
        found = []
        for path in self._paths():
            with suppress(WillbuyError):
                found.append(home.read(path, Summary))
        return list(filter(None, found))

    def prune(self) -> None:
        with suppress(FileNotFoundError):  # Another worker is pruning.
            for path in sorted(self._paths(), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
                path.unlink()

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("*.json"))
