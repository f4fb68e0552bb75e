"""All that bends Faust to our needs.

Stock Faust spends over 100 µs on each record, and resumes from offsets that it commits itself.
Here one Faust event is all that one poll fetched, and the intake says where to read.
Faust drops the events that it holds when a rebalance begins; the intake sees the gap, and seeks.
"""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import faust
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.errors import (
    IllegalStateError,
    KafkaError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import READING, Record, connection, is_retriable

POLL_RECORDS = 12_000
# The bytes that the broker waits for, and for how many milliseconds. While records flow it gathers
# them, since a batch costs some 4 ms of CPU on its way to a score.
_FLOWING, _QUIET = (2**16, 9), (1, 1000)

_UNTIL_SEEK = OffsetOutOfRangeError, NoOffsetForPartitionError, IllegalStateError

_NO_RECORD: dict[str, Any] = {"offset": 0, "timestamp": 0.0, "timestamp_type": 0}
_NO_RECORD |= {"headers": None, "key": None, "checksum": None}


@dataclass(frozen=True, slots=True)
class Fetched:
    """A partition's records from offset `start` to `stop`. Aborted ones leave gaps."""

    partition: TopicPartition
    start: int
    stop: int
    records: list[Record]
    lag: int


class SeekSource(Protocol):
    async def seeks(self) -> Mapping[TopicPartition, int]:
        """Wait until more may be fetched, and say which partitions to read from another offset."""


class _PassThrough(faust.Schema[Any, Any]):
    def loads_key(self, app: Any, message: Any, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _BareRecords(PartitionRecords):  # type: ignore[misc]
    """Records as aiokafka's parser gives them. Copying each into its dataclass takes 1 µs."""

    def __iter__(self) -> Iterator[Record]:
        return self._records_iterator  # type: ignore[no-any-return]

    def _consumer_record(self, _: TopicPartition, record: Record) -> Record:
        return record


class _Prefetched(OrderedDict[TopicPartition, Any]):
    """Where one consumer's fetcher leaves what has come."""

    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult):
            result._partition_records.__class__ = _BareRecords
        super().__setitem__(partition, result)


class _Thread(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread, which keeps the heartbeat going however busy the worker is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._next: dict[TopicPartition, int] = {}

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        settings = self.app.settings  # type: ignore[attr-defined]
        return AIOKafkaConsumer(
            **connection(settings),
            **READING,  # Faust would read aborted records.
            group_id=self.app.conf.id,
            auto_offset_reset="none",
            session_timeout_ms=6000,  # A killed worker's partitions wait this long.
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=30_000,
            max_poll_interval_ms=2**31 - 1,  # A rebuild may be long; the worker watches itself.
            metadata_max_age_ms=5000,  # New partitions are read this soon.
            fetch_max_wait_ms=_FLOWING[1],
        )

    async def on_start(self) -> None:
        await super().on_start()
        self._ensure_consumer()._fetcher._records = _Prefetched()

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self._next = {}
        await super().on_partitions_assigned(assigned, generation_id)

    async def fetch(self, seeks: Mapping[TopicPartition, int]) -> list[Fetched]:
        consumer, offsets = self._ensure_consumer(), self._next
        for partition in seeks.keys() & consumer.assignment():
            consumer.seek(partition, seeks[partition])
            offsets[partition] = seeks[partition]
        if not offsets:  # A partition is read only once the intake has said from where.
            with _unless_passing():
                consumer._coordinator.check_errors()  # Faust never looks, and would stall silently.
            return await asyncio.sleep(0.02, [])
        fetcher = consumer._fetcher
        wait = 1000 if fetcher._fetch_max_wait_ms == _QUIET[1] else 50
        records = None
        with _unless_passing():
            records = await consumer.getmany(*offsets, timeout_ms=wait, max_records=POLL_RECORDS)
        if records is None:
            return await asyncio.sleep(0.05, [])
        fetcher._fetch_min_bytes, fetcher._fetch_max_wait_ms = _FLOWING if records else _QUIET
        fetched = []
        for partition, start in offsets.items():
            if offsets is not self._next or partition not in consumer.assignment():
                return []
            if (stop := await consumer.position(partition)) > start:
                lag = (consumer.last_stable_offset(partition) or stop) - stop
                fetched.append(Fetched(partition, start, stop, records.get(partition, []), lag))
                offsets[partition] = stop
        return fetched

    async def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> bool:
        consumer = self._ensure_consumer()
        own = {each: offsets[each] for each in offsets.keys() & consumer.assignment()}
        with suppress(KafkaError, TimeoutError):  # No worker depends on them.
            await asyncio.wait_for(consumer.commit(own), 3)
            return True
        return False


class _Consumer(driver.Consumer):
    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        own_loop = uvloop.new_event_loop()
        return _Thread(self, loop=self.loop, thread_loop=own_loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        if not self.flow_active:
            await self.can_resume_flow.wait()
        seeks = await self.app.seek_source.seeks()  # type: ignore[attr-defined]
        generation = self.app.consumer_generation_id
        try:
            fetched = await self._thread.call_thread(self._thread.fetch, seeks)
        except Exception as error:  # Faust would log it, and stop reading in silence.
            await self.app.crash(error)
            await asyncio.Future()
        if fetched and self.flow_active and generation == self.app.consumer_generation_id:
            tp = TP(*fetched[0].partition)
            fields = {"value": fetched, "tp": tp, "generation_id": generation} | tp._asdict()
            yield tp, ConsumerMessage(**_NO_RECORD, **fields)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}

    def on_buffer_full(self, tp: TP) -> None:
        """Let the agent's queue hold the fetcher back. Faust would sleep for a second."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Leave it to the worker to see that it is stuck."""


class _Pulled(faust.Channel[Any]):
    """A channel that makes each value when its agent asks, and so never holds a stale one."""

    def __init__(self, app: Any, *, pull: Callable[[], Awaitable[Any]], **options: Any) -> None:
        super().__init__(app, **options)
        self._pull = pull

    def _clone_args(self) -> Mapping[str, Any]:
        return {**super()._clone_args(), "pull": self._pull}

    async def __anext__(self) -> Any:
        return await self._pull()


_Chore = Callable[[], Awaitable[None]]
_OnAssigned = Callable[[tuple[TopicPartition, ...]], Coroutine[Any, Any, None]]


class App(faust.App):
    """A Faust app that only consumes, and ends at its first error.

    It has no web server, tables, replies or leader. Faust would log an error in an agent or a
    timer, and carry on half alive.
    """

    seek_source: SeekSource
    task: Callable[[_Chore], _Chore]  # Faust leaves these two untyped.
    timer: Callable[[float], Callable[[_Chore], _Chore]]

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[valid-type, misc]
        enable_kafka_producer = enable_web = enable_sensors = False

    def __init__(self, settings: Settings, group: str, folder: Path) -> None:
        super().__init__(
            group,
            broker="aiokafka://",
            datadir=folder,
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            stream_buffer_maxsize=1,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            table_standby_replicas=0,
            loop=asyncio.get_running_loop(),
        )
        self.settings = settings
        self._failure: asyncio.Future[None] = self.loop.create_future()
        self._spawned: set[asyncio.Task[Any]] = set()
        self._taking_over: asyncio.Task[None] | None = None
        self._committed: Mapping[TopicPartition, int] = {}
        self._is_leaving = False
        self.finalize()
        self.transport.Consumer = _Consumer  # type: ignore[misc]

    def batches(self, *topics: str, seek_source: SeekSource) -> Any:
        """Declare topics whose events are lists of `Fetched`."""
        self.seek_source = seek_source
        return self.topic(*topics, schema=_PassThrough(), acks=False)

    def pulled(self, pull: Callable[[], Awaitable[Any]]) -> Any:
        """Declare a channel whose events are what `pull` gives."""
        return _Pulled(self, pull=pull, loop=self.loop)

    def on_assigned(self, take_over: _OnAssigned) -> None:
        """Run this beside the rebalance, which must not wait for it. The next one cancels it."""

        async def assigned(*arguments: Any, **_: Any) -> None:
            if not self._is_leaving:
                own = tuple(sorted(TopicPartition(*partition) for partition in arguments[1]))
                self._committed, self._taking_over = {}, self.spawn(take_over(own))

        self.on_partitions_assigned.connect(assigned)

    def on_revoked(self, hand_over: _Chore) -> None:
        """Run this before each rebalance, and before the app leaves its group."""

        async def revoked(*_: Any, **__: Any) -> None:
            if self._taking_over:
                self._taking_over.cancel()
                await asyncio.wait([self._taking_over])
            await hand_over()

        self._revoked = revoked
        self.on_partitions_revoked.connect(revoked)

    async def run_until(self, stopped: asyncio.Event) -> None:
        """Start the app, and raise its first error."""
        self.spawn(self.start())
        await asyncio.wait(
            [self._failure, self.spawn(stopped.wait())], return_when="FIRST_COMPLETED"
        )
        if self._failure.done():
            self._failure.result()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        def done(task: asyncio.Task[Any]) -> None:
            self._spawned.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        self._spawned.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
        return task

    async def crash(self, reason: BaseException) -> None:
        self._fail(reason)

    async def _on_agent_error(self, agent: Any, exc: BaseException) -> None:
        self._fail(exc)
        await asyncio.Future()  # On return, Faust would restart the agent.

    async def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        thread = self.consumer._thread  # type: ignore[attr-defined]
        if offsets != self._committed and await thread.call_thread(thread.commit_offsets, offsets):
            self._committed = offsets

    async def give_up_partitions(self) -> None:
        self._is_leaving = True
        await self._revoked()

    async def leave(self) -> None:
        """Leave the group. Faust's own stop takes seconds, and has nothing of ours to save."""
        for task in self._spawned:
            task.cancel()
        thread = self.consumer._thread  # type: ignore[attr-defined]
        if thread._consumer and not thread.thread_loop.is_closed():
            stopping = asyncio.run_coroutine_threadsafe(thread._consumer.stop(), thread.thread_loop)
            await asyncio.wait([asyncio.wrap_future(stopping)])  # It may end cancelled.

    async def on_first_start(self) -> None:
        """Start the timers now. Faust would wait until it has joined its group, if it ever does."""
        await super().on_first_start()
        for task in self._app_tasks:
            self.spawn(task())  # type: ignore[arg-type]

    async def on_started_init_extra_tasks(self) -> None:
        pass

    def _fail(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_exception(error)


@contextmanager
def _unless_passing() -> Iterator[None]:
    """Pass over an error that goes away by itself, or once the intake has seen the topic change."""
    try:
        yield
    except KafkaError as error:
        if not (is_retriable(error) or isinstance(error, _UNTIL_SEEK)):
            raise WillbuyError(
                f"Kafka refused to be read ({error!r}). Check this user's rights."
            ) from None
