"""The worker's HTTP port."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from pathlib import PurePath

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.audience import read_audience
from willbuy.stream.monitoring.examination import examine
from willbuy.stream.monitoring.metrics import Metrics
from willbuy.stream.monitoring.overview import Overview
from willbuy.stream.monitoring.summaries import Summary
from willbuy.stream.web.audience import (
    FRESH_SECONDS,
    PAGING_SECONDS,
    AudienceQuery,
    EventsQuery,
    hand_out,
    page_of,
    parse_query,
    read_events,
)
from willbuy.stream.web.guards import MAX_WAITING, Allowance, Connections, Refusal, check_caller
from willbuy.stream.web.lookups import Lookups
from willbuy.stream.web.openapi import MAX_BYTES, Refused, description
from willbuy.stream.web.reporter import Reporter
from willbuy.stream.web.scoring import PostedClicks, open_session
from willbuy.stream.web.visitors import Census, describe_visit
from willbuy.stream.worker.state import WorkerState
from willbuy.stream.worker.worker import Worker

logger = logging.getLogger(__name__)

_WAIT_SECONDS = 5
_DEADLINE = web.RequestKey("deadline", float)
_REQUEST_SECONDS = 0.0003  # about what aiohttp spends on a request
_SCRIPTS = ("audience", "cards", "charts", "dashboard", "elements", "requests", "visitor", "words")
_FILES = (
    "dashboard.css",
    "vendor/uplot/uPlot.iife.min.js",
    "vendor/uplot/uPlot.min.css",
    *(f"{name}.js" for name in _SCRIPTS),
)
_PAGES = {"/": "index.html"} | {f"/{name}": name for name in _FILES}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_SLOW = ("/audience", "/dashboard/events", "/dashboard/visitors")
_PROBES = ("/healthz", "/readyz")
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
}
_HEADERS_OF = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Server:
    """It answers from the moment the port is bound, and has all to say once `reporter` is set."""

    _worker: Worker
    _census: Census

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._listener, self._settings = listener, settings
        self._port, host = listener.getsockname()[1], settings.host
        self._url = f"http://{f'[{host}]' if ':' in host else host}:{self._port}/"
        self._reporter: Reporter | None = None
        self._posted, self._connections = PostedClicks(settings), Connections()
        self._lookups = Lookups(settings)
        self._slow_callers = 0
        # Apart, so that a flood of one kind leaves the others their turn.
        self._scoring, self._watching = Allowance(1 / 3), Allowance(1 / 10)
        self._probing, self._refusing = Allowance(1 / 20), Allowance(1 / 20)

    def report(self, worker: Worker) -> Reporter:
        """Begin to tell of the worker, which has recovered its state."""
        self._worker, self._reporter = worker, Reporter(worker, self._url, self._port)
        self._census = Census(worker, Allowance(1 / 10))
        return self._reporter

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_BYTES)
        app.router.add_get(r"/sessions/{id:[\s\S]+}", self._session)
        app.router.add_post("/score", self._score)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/overview", self._overview)
        app.router.add_get("/audience", self._audience)
        app.router.add_get("/dashboard/visitors", self._visitors)
        app.router.add_get("/dashboard/visit", self._visit)
        app.router.add_get("/dashboard/events", self._events)
        app.router.add_get("/openapi.json", self._openapi)
        for path in _PAGES:
            app.router.add_get(path, self._page)
        unheard = logging.Logger("aiohttp", logging.CRITICAL)  # It logs bad HTTP with a traceback.
        runner = web.AppRunner(
            app, access_log=None, logger=unheard, auto_decompress=False, keepalive_timeout=75
        )
        await runner.setup()
        assert runner.server
        accept = partial(self._connections.accept, runner.server)
        server = await asyncio.get_running_loop().create_server(accept, sock=self._listener)
        logger.info("Dashboard: %s", self._url)
        try:
            yield
        finally:
            server.close()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            with self._connections.in_use(request.protocol):
                response = await self._answer(request, handler)
        except Refusal as refusal:
            response = _json(Refused(refusal.error, refusal.detail), refusal.status)
            response.headers.update(_HEADERS_OF.get(refusal.status, {}))
        except (WillbuyError, OSError) as error:
            response = _json(Refused("unavailable", str(error)), 503)
        except Exception:
            logger.exception("%s %r failed.", request.method, request.path)
            response = _json(Refused("internal", "This is a bug. See the worker's log."), 500)
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path not in (*_PAGES, *_PROBES):  # They hold nothing of the shop.
                check_caller(request, self._settings)
            if unknown := request.match_info.http_exception:
                cause = unknown.reason.lower().replace(" ", "_")
                raise Refusal(unknown.status, cause, "See /openapi.json for the paths and methods.")
        except Refusal:
            async with self._refusing.turn():
                self._refusing.spend(_REQUEST_SECONDS)
                raise
        if request.path in _PROBES:
            allowance = self._probing
        elif request.path.startswith(("/score", "/sessions/")):
            allowance = self._scoring
        else:
            allowance = self._watching
        if request.method == "POST":
            await _receive(request)  # Before its turn, so that a slow sender holds up nobody.
        request[_DEADLINE] = asyncio.get_running_loop().time() + _WAIT_SECONDS
        async with allowance.turn():
            allowance.spend(_REQUEST_SECONDS)
            if request.path not in _SLOW:
                return await handler(request)
        # These wait for work that is limited by itself, and must not keep the others waiting.
        if self._slow_callers >= MAX_WAITING:
            raise Refusal(429, "busy", f"{MAX_WAITING} requests are waiting.")
        self._slow_callers += 1
        try:
            return await handler(request)
        finally:
            self._slow_callers -= 1

    async def _session(self, request: web.Request) -> web.Response:
        return await self._explain(
            request, lambda state: open_session(state, request.match_info["id"])
        )

    async def _score(self, request: web.Request) -> web.Response:
        body = await request.read()
        return await self._explain(request, lambda state: self._posted.score(state, body))

    async def _visit(self, request: web.Request) -> web.Response:
        session = request.query.get("session", "")
        return await self._explain(request, lambda state: describe_visit(state, session))

    async def _visitors(self, _: web.Request) -> web.Response:
        self._started()
        return _json(await self._census.visitors())

    async def _audience(self, request: web.Request) -> web.Response:
        query = parse_query(request.query, AudienceQuery)
        choice = query.since, query.top, query.min_probability
        max_age = PAGING_SECONDS if query.offset and query.format == "json" else FRESH_SECONDS
        audience = await self._lookups.ask(read_audience, *choice, max_age=max_age)
        async with self._watching.turn():
            if query.format == "json":
                return _json(self._watching.charged(page_of, audience, query))
            text = await asyncio.to_thread(
                self._watching.charged, hand_out, self._settings, audience
            )
        headers = {"Content-Disposition": 'attachment; filename="audience.csv"'}
        return web.Response(body=text, content_type="text/csv", charset="utf-8", headers=headers)

    async def _events(self, request: web.Request) -> web.Response:
        query = parse_query(request.query, EventsQuery)
        visit = query.session, query.ended_at
        return _json(await self._lookups.ask(read_events, *visit, max_age=FRESH_SECONDS))

    async def _explain(
        self, request: web.Request, work: Callable[[WorkerState], object]
    ) -> web.Response:
        self._started()
        asked = self._worker.processor.access.ask(lambda state: self._scoring.charged(work, state))
        try:  # From its arrival, or each in the queue would wait that long in turn.
            async with asyncio.timeout_at(request[_DEADLINE]):
                return _json(await asked)
        except TimeoutError:
            raise Refusal(503, "rebuilding", "The worker is rebuilding its counts.") from None

    async def _health(self, _: web.Request) -> web.Response:
        return _json({"status": "alive"})

    async def _readiness(self, _: web.Request) -> web.Response:
        self._started()
        if not self._worker.is_ready:
            raise Refusal(503, "joining", "The worker is taking over its partitions.")
        return _json({"status": "ready"})

    async def _metrics(self, _: web.Request) -> web.Response:
        own, overview = await self._examine()
        text = self._watching.charged(Metrics(own, self._worker.activity, overview).text)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _overview(self, _: web.Request) -> web.Response:
        return _json((await self._examine())[1])

    async def _examine(self) -> tuple[Summary, Overview]:
        """This worker's own summary is taken afresh: the stored one is a second old, or missing."""
        reporter = self._started()
        own = self._watching.charged(reporter.summary)

        def work() -> Overview:
            return examine(self._settings, [own, *reporter.others()], own.at)

        return own, await asyncio.to_thread(self._watching.charged, work)

    async def _openapi(self, _: web.Request) -> web.Response:
        return _json(self._watching.charged(description))

    async def _page(self, request: web.Request) -> web.Response:
        name = _PAGES[request.path]
        body, kind = (
            (files(__package__) / "static" / name).read_bytes(),
            _TYPES[PurePath(name).suffix],
        )
        return web.Response(body=body, content_type=kind, charset="utf-8")

    def _started(self) -> Reporter:
        if not self._reporter:
            raise Refusal(503, "starting", "The worker is recovering its state.")
        return self._reporter


async def _receive(request: web.Request) -> None:
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise Refusal(415, "encoding", "Send the body uncompressed.")
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, "too_large", f"The body is over {MAX_BYTES:,} bytes.") from None
    except TimeoutError:
        raise Refusal(408, "slow", f"The body did not arrive in {_WAIT_SECONDS} s.") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refusal(400, "body", "The body is not framed as its headers say.") from None


def _json(answer: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(answer)
    return web.Response(body=body, status=status, content_type="application/json")
