"""Clients for the cluster in the settings, and reading in bulk."""

import asyncio
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar

from aiokafka import (
    AIOKafkaClient,
    AIOKafkaConsumer,
    AIOKafkaProducer,
    ConsumerRecord,
    TopicPartition,
)
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import CloseReason, collect_hosts, create_conn
from aiokafka.errors import (
    CoordinatorLoadInProgressError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings

_Action = Callable[[], Awaitable[None]]
_Result = TypeVar("_Result")

CONNECT_SECONDS = 8
PATIENCE_SECONDS = 90
"""How long an answer may take once connected: enough for a broker to restart."""

READING = {
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "consumer_timeout_ms": 2000,  # how often an idle fetcher wakes for nothing
}
"""What all our consumers have in common."""

MAX_REQUEST_BYTES = 950_000
"""Kafka's default limit is 1 MB a record, and Event Hubs hangs up on a larger request."""

_gives_up = ContextVar("gives_up", default=True)


class Unavailable(WillbuyError):
    """A client could not connect, or failed."""


class Record(Protocol):
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None


def connection(settings: Settings) -> dict[str, Any]:
    """Give the arguments that every aiokafka client takes."""
    options: dict[str, Any] = {
        "bootstrap_servers": [address.strip() for address in settings.brokers.split(",")],
        "client_id": "willbuy",
        "security_protocol": settings.security_protocol,
    }
    if settings.security_protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if settings.security_protocol.startswith("SASL"):
        if not (settings.sasl_username and settings.sasl_password):
            raise WillbuyError(
                f"{settings.security_protocol} needs a login. "
                "Set WILLBUY_SASL_USERNAME and WILLBUY_SASL_PASSWORD."
            )
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password
    return options


def _tls(settings: Settings) -> ssl.SSLContext:
    files = settings.ssl_cafile
    try:
        context = ssl.create_default_context(cafile=files or None)
        if settings.ssl_certfile:
            files = f"{settings.ssl_certfile} {settings.ssl_keyfile}".strip()
            # An empty password makes an encrypted key fail, where OpenSSL would prompt for one.
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile or None, "")
    except OSError as error:
        raise WillbuyError(
            f"Cannot load {files} for TLS: {error.strerror}. Give unencrypted PEM files."
        ) from None
    return context


async def reach(settings: Settings) -> None:
    """Raise, with the cause, unless a broker lets us in. aiokafka's clients drop the cause."""
    options = connection(settings)
    try:
        hosts = collect_hosts(options.pop("bootstrap_servers"))
    except ValueError:
        hosts = []
    if not hosts or not all(host and 0 < port < 2**16 for host, port, _ in hosts):
        raise WillbuyError("WILLBUY_BROKERS must be a list like kafka-1:9092,kafka-2:9092.")
    for host, port, _ in hosts:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                link = await create_conn(host, port, **options)
                try:
                    await link.send(MetadataRequest([]))
                finally:
                    link.close()
            return
        except (OSError, KafkaError) as error:
            cause = error
    raise Unavailable(_why_not(settings, cause))


def _why_not(settings: Settings, error: Exception) -> str:
    kafka = f"Kafka at {settings.brokers}"
    if isinstance(error, SaslAuthenticationFailed | UnsupportedSaslMechanismError):
        return (
            f"{kafka} refused the {settings.sasl_mechanism} login. Check WILLBUY_SASL_USERNAME, "
            "WILLBUY_SASL_PASSWORD and WILLBUY_SASL_MECHANISM."
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"The certificate of {kafka} is not trusted: {error.verify_message.rstrip('.')}. "
            "Check the address, and set WILLBUY_SSL_CAFILE to the CA that signed it."
        )
    if isinstance(error, KafkaError | ssl.SSLError | ConnectionResetError):
        return (
            f"{kafka} hung up on a {settings.security_protocol} connection. Check "
            "WILLBUY_SECURITY_PROTOCOL, and WILLBUY_SSL_CERTFILE if it wants a client certificate."
        )
    return (
        f"Cannot reach {kafka}. Start one with `willbuy broker`, or set WILLBUY_BROKERS "
        "and WILLBUY_SECURITY_PROTOCOL."
    )


@asynccontextmanager
async def patience(doing: str) -> AsyncIterator[None]:
    """Limit a step that aiokafka would retry for ever."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            yield
    except TimeoutError:
        raise KafkaTimeoutError(f"no answer for {PATIENCE_SECONDS} s while {doing}") from None


def is_retriable(error: BaseException) -> bool:
    """Tell whether Kafka may well answer otherwise in a moment."""
    is_flagged = isinstance(error, KafkaError) and error.retriable
    return is_flagged or isinstance(
        error, TimeoutError | KafkaTimeoutError | CoordinatorLoadInProgressError
    )


async def retrying(call: Callable[[], Awaitable[_Result]]) -> _Result:
    """Make a call until it gets an answer, for PATIENCE_SECONDS at most."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + PATIENCE_SECONDS
    while True:
        try:
            async with patience("asking"):
                return await call()
        except (KafkaError, TimeoutError) as error:
            if not is_retriable(error) or (_gives_up.get() and loop.time() > deadline):
                raise
        except Unavailable:
            if _gives_up.get():
                raise
        await asyncio.sleep(0.1)


def retry_for_ever() -> None:
    """Let this task, and those that it starts, wait for Kafka however long it is away."""
    _gives_up.set(False)


@asynccontextmanager
async def _running(
    settings: Settings, start: _Action, stop: _Action, connections: AIOKafkaClient
) -> AsyncIterator[None]:
    connections.close = partial(_hang_up, connections)
    try:
        await reach(settings)
        async with patience("connecting"):
            await start()
        yield
    except KafkaError as error:
        raise Unavailable(
            f"Kafka at {settings.brokers} failed: {error}. Check that it is up, that its "
            "advertised addresses can be reached, and this user's rights."
        ) from error
    finally:
        # Not awaited directly: a producer's stop waits for a lost broker for ever, and a
        # consumer's raises CancelledError, leaving its connections open, if a fetch has just begun.
        stopping = asyncio.ensure_future(stop())
        await asyncio.wait([stopping], timeout=CONNECT_SECONDS)
        stopping.cancel()
        await connections.close()


async def _hang_up(connections: AIOKafkaClient) -> None:
    """Close without waiting for the broker's TLS goodbye, which may never come."""
    while connections._conns:
        _, link = connections._conns.popitem()
        if link.connected():
            link._writer.transport.abort()
        link.close(CloseReason.SHUTDOWN)
    await AIOKafkaClient.close(connections)


@asynccontextmanager
async def producer(settings: Settings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """Open a producer whose retries neither repeat nor reorder records."""
    defaults = {"acks": "all", "enable_idempotence": True, "max_batch_size": 2**19}
    client = AIOKafkaProducer(**connection(settings) | defaults | options)
    _wrap_sequences_to_zero(client._txn_manager)
    _limit_requests(client._message_accumulator)
    async with _running(settings, client.start, client.stop, client.client):
        yield client


def _wrap_sequences_to_zero(manager: Any) -> None:
    """Kafka expects 0 after the largest sequence number. aiokafka goes on with a negative one."""

    def increment(partition: TopicPartition, count: int) -> None:
        numbers = manager._sequence_numbers
        numbers[partition] = (numbers[partition] + count) % 2**31

    manager.increment_sequence_number = increment


def _limit_requests(accumulator: Any) -> None:
    """aiokafka puts a batch of every partition into one request, however large that gets."""
    drain = accumulator.drain_by_nodes

    def drain_some(ignore_nodes: Any, muted_partitions: Any = ()) -> Any:
        held_back, sizes = set(muted_partitions), Counter[int]()
        for partition, batches in accumulator._batches.items():
            if batches and partition not in held_back:
                leader = accumulator._cluster.leader_for_partition(partition)
                size = batches[0]._builder.size()
                if sizes[leader] and sizes[leader] + size > MAX_REQUEST_BYTES:
                    held_back.add(partition)
                else:
                    sizes[leader] += size
        return drain(ignore_nodes, held_back)

    accumulator.drain_by_nodes = drain_some


@asynccontextmanager
async def consumer(settings: Settings, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    """Open a consumer of committed records, in no group: `assign` its partitions."""
    defaults = READING | {"auto_offset_reset": "earliest"}
    client = AIOKafkaConsumer(**connection(settings) | defaults | options)
    async with _running(settings, client.start, client.stop, client._client):
        yield client


@asynccontextmanager
async def admin(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    client = AIOKafkaAdminClient(**connection(settings))
    async with _running(settings, client.start, client.close, client._client):
        yield client


async def read_until(
    consumer: AIOKafkaConsumer, ends: Mapping[TopicPartition, int]
) -> AsyncIterator[list[ConsumerRecord]]:
    """Read assigned partitions from their positions up to these offsets, a fetch at a time."""
    while True:
        fetched: dict[TopicPartition, list[ConsumerRecord]] = {}
        async with patience("reading"):
            while not fetched:
                # Positions, not records, show the end: transactions leave offsets without one.
                behind = [each for each in ends if await consumer.position(each) < ends[each]]
                if not behind:
                    return
                fetched = await consumer.getmany(*behind, timeout_ms=20)
        for partition, records in fetched.items():
            yield [record for record in records if record.offset < ends[partition]]
