"""Who may ask, and how much of the worker they may use."""

import asyncio
import hmac
import ipaddress
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

from aiohttp import web

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings

MAX_WAITING = 128
MAX_CONNECTIONS = 512  # Kafka and RocksDB need file descriptors too.
_BURST_SECONDS = 0.04  # of unused share that is saved up. Spent at once, it holds up the stream.
_Result = TypeVar("_Result")


class Refusal(Exception):
    """An answer other than 200: a short `error` for programs, and a sentence for people."""

    def __init__(self, status: int, error: str, detail: str) -> None:
        self.status, self.error, self.detail = status, error, detail


def bind(settings: Settings, port: int) -> socket.socket:
    """Take the port, unless that would show the shop's visitors to anybody who asks."""
    try:
        family, *_, address = min(socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM))
        if not settings.token and not _is_loopback(str(address[0])):
            raise WillbuyError(
                f"--host {settings.host} can be reached from other machines, so it needs a token. "
                "Set WILLBUY_TOKEN to a long random text, or use --host 127.0.0.1."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise WillbuyError(
            f"Cannot listen on port {port} of {settings.host!r}: {cause}. "
            "Give another --port (0 for any) or --host."
        ) from None


def check_caller(request: web.BaseRequest, settings: Settings) -> None:
    if settings.token:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given, right = (
            each.strip().encode(errors="surrogateescape") for each in (token, settings.token)
        )
        if scheme.lower() != "bearer" or not hmac.compare_digest(given, right):
            raise Refusal(401, "token", "Send the header `Authorization: Bearer WILLBUY_TOKEN`.")
        return
    # Any web site can point its own name at 127.0.0.1, and then read us through a browser.
    host = request.headers.get("Host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name not in ("localhost", settings.host.lower()) and not _is_loopback(name):
        raise Refusal(403, "host", "Without WILLBUY_TOKEN, ask for localhost or 127.0.0.1.")


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


class Connections:
    """At the limit, a new connection takes the place of the oldest one that is idle."""

    def __init__(self) -> None:
        self._in_use: set[object] = set()

    def accept(self, server: web.Server) -> asyncio.BaseProtocol:
        links = [each for each in server.connections if each.transport]
        for _ in range(len(links) + 1 - MAX_CONNECTIONS):
            if not (idle := next((each for each in links if each not in self._in_use), None)):
                return _HangUp()
            idle.force_close()
            links.remove(idle)
        return server()

    @contextmanager
    def in_use(self, connection: object) -> Iterator[None]:
        self._in_use.add(connection)
        try:
            yield
        finally:
            self._in_use.discard(connection)


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class Allowance:
    """A share of one core. Requests take turns, and wait once they have spent it."""

    def __init__(self, share: float) -> None:
        self._share, self._paid_at = share, 0.0
        self._waiting, self._lock = 0, asyncio.Lock()

    def spend(self, seconds: float) -> None:
        earliest = time.monotonic() - _BURST_SECONDS
        self._paid_at = max(self._paid_at, earliest) + seconds / self._share

    def charged(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        """Do some work, on any thread, and spend the CPU time that it takes."""
        start = time.thread_time()
        try:
            return work(*arguments)
        finally:
            self.spend(time.thread_time() - start)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._waiting >= MAX_WAITING:
            await asyncio.sleep(1)  # A quick refusal would only bring the next request sooner.
            raise Refusal(429, "busy", f"{MAX_WAITING} requests are waiting. Add a worker.")
        self._waiting += 1
        try:
            async with self._lock:
                if (debt := self._paid_at - time.monotonic()) > 0:
                    await asyncio.sleep(debt)
                yield
        finally:
            self._waiting -= 1
