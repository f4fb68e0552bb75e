"""What each worker says of itself. The dashboard and `willbuy status` read all of them."""

from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import field

from willbuy.engine.sessions.timeline import Totals
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MINUTE, SECOND
from willbuy.storage import home
from willbuy.stream.monitoring.hourly import Hourly
from willbuy.stream.monitoring.live_quality import Quality

HEARTBEAT = 3 * SECOND
"""A worker with no news writes its summary this often."""
GONE = 5 * HEARTBEAT
RECENT = 5 * MINUTE
MIN_RECORDS = 200
"""A summary holds the RECENT seconds, and older ones until they have this many records."""

_KEPT = 64  # files of a stream, with those of workers that have stopped


Replay = Literal["running", "finished"]
"""A replay counts as finished until other records follow it."""


class Second(msgspec.Struct, array_like=True):
    """What happened in one second of the wall clock."""

    at: int
    events: int
    rejects: int
    lag: int
    records: int = 0


class Partition(msgspec.Struct):
    name: str
    is_buys: bool
    owned: bool
    lag: int  # records that have not been applied
    replaying: bool
    stuck_seconds: int  # how long it has had records or a replay to go on with, and has not moved
    is_held: bool = False  # It is read up to an open transaction.
    is_offline: bool = False


class Summary(home.Document, kw_only=True):
    """Counts are since the worker started, and of its own shards. Times are milliseconds."""

    name: str
    url: str
    at: int = 0  # by the worker's steady clock
    stopped: bool = False
    unready_seconds: int | None  # None once it is ready
    stalled_seconds: int
    unreachable_seconds: int = 0  # how long Kafka has not answered
    standstill_seconds: int = 0  # how long events have come without getting the stream further
    waiting_for: str | None = None
    clock_ahead: int = 0  # of Kafka's, at least
    archive_failure: str | None = None
    write_failure: str | None = None  # of this summary
    missing_topics: tuple[str, ...] = ()
    timeout: int = 0
    has_holdout: bool = False
    model: str | None
    model_created: int | None
    serving_since: int = 0
    kind_shares: dict[str, float] = field(default_factory=dict)  # from the model's training record
    refusal: str | None
    events: int
    predictions: int
    in_sample: int = 0  # of the predictions
    unlabelled: int = 0
    ignored_types: dict[str, int] = field(default_factory=dict)
    emptied: dict[str, int] = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)  # of the whole stream, since it began
    rejects: dict[str, int]
    seconds: list[Second]
    partitions: list[Partition]
    time: int | None  # event time
    replay: Replay | None = None
    last_record: int | None = None  # when the intake last read one
    holds_time: str  # the partition with the earliest time
    open_sessions: int
    last_buy: int | None  # in event time
    last_prediction: int | None
    clicks_since_buy: int
    missed_buyers: float  # how many buyers those clicks would usually bring
    records_since_click: int = 0
    missed_clicks: float = 0.0  # how many clicks would usually come with those records
    hourly: Hourly = field(default_factory=Hourly)
    quality: Quality

    @property
    def lag(self) -> int:
        return sum(partition.lag for partition in self.partitions if partition.owned)


def running(summaries: list[Summary], now: int) -> list[Summary]:
    """Keep those who were heard of lately. One on the same port has replaced a killed one.

    A summary from the future was left by a worker whose clock was wrong, and is not recent.
    """
    recent = (each for each in summaries if abs(now - each.at) < GONE)
    latest = {each.name: each for each in sorted(recent, key=attrgetter("at"))}
    return sorted((each for each in latest.values() if not each.stopped), key=attrgetter("name"))


def newest_of(alive: list[Summary]) -> Summary:
    """Give the worker that has come furthest, and so knows most of the whole stream."""
    return max(alive, key=lambda each: (each.time or 0, each.at))


class Summaries:
    """The only code that knows where summaries are kept."""

    def __init__(self, settings: Settings, stream: str) -> None:
        self._folder = settings.home_path / "workers" / stream

    def write(self, worker: str, summary: Summary) -> None:
        home.write_bytes(self._folder / f"{worker}.json", [home.encode(summary)])

    def read(self, *, without: str = "") -> list[Summary]:
        """Pass over what cannot be read: its worker writes it again within seconds, or is gone."""
        found = []
        for path in self._paths():
            with suppress(WillbuyError):
                found.append(None if path.stem == without else home.read(path, Summary))
        return list(filter(None, found))

    def prune(self) -> None:
        with suppress(FileNotFoundError):  # Another worker is pruning.
            for path in sorted(self._paths(), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
                path.unlink()

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("*.json"))
