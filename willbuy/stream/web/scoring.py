"""Scores with reasons, on request. All of it runs on the thread that owns the state."""

from typing import Annotated

import msgspec
import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Events, keys_of
from willbuy.engine.sessions.visits import Visits, cut
from willbuy.ingest.cells import ABSENT
from willbuy.ingest.decoding import Decoder
from willbuy.ingest.mapping import SESSION, TIME
from willbuy.ingest.validation import Source
from willbuy.schemas.events import MAX_ID_BYTES
from willbuy.schemas.messages import Explained
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MINUTE, wall_clock
from willbuy.storage.version import Version
from willbuy.stream.web.guards import Refusal
from willbuy.stream.worker.state import LIVE_EVENTS, WorkerState

MAX_CLICKS = 1000
ANONYMOUS = "anonymous"


class _Body(msgspec.Struct):
    clicks: Annotated[
        list[dict[str, msgspec.Raw]], msgspec.Meta(min_length=1, max_length=MAX_CLICKS)
    ]


def explain(state: WorkerState, visits: Visits) -> list[Explained]:
    version, features = _version(state), state.features(visits)
    scores = version.scores(visits, version.model.score_open(features))
    return [
        Explained(*msgspec.structs.astuple(score), reasons=reasons)
        for score, reasons in zip(scores, version.model.reasons(features), strict=True)
    ]


def open_session(state: WorkerState, session: str) -> Explained:
    return explain(state, open_visit(state, session))[0]


def open_visit(state: WorkerState, session: str) -> Visits:
    _version(state)
    if not len(visits := state.open_visits(_key(session))):
        raise Refusal(
            404,
            "not_open",
            "The session has no open visit: it has ended, its first click has not arrived, or it "
            f"has over {LIVE_EVENTS:,} events.",
        )
    return visits


class PostedClicks:
    """Scores clicks that are written like those of the topic."""

    def __init__(self, settings: Settings) -> None:
        self._decoder = Decoder(settings)
        self._decoder.sources["clicks"] = Source(rejects_missing=True)  # They need no type.
        self._timeout = settings.timeout_ms

    def score(self, state: WorkerState, body: bytes) -> Explained:
        events = self._events(body)
        if len(np.unique(events.rows["session"])) > 1:
            raise Refusal(422, "many_sessions", "The clicks must all be of one session.")
        if not len(visits := cut(events, self._timeout).visits):
            raise Refusal(422, "no_clicks", "None of the events has the type of a click or cart.")
        return explain(state, visits[-1:])[0]

    def _events(self, body: bytes) -> Events:
        try:
            clicks = msgspec.json.decode(body, type=_Body).clicks
        except (ValueError, RecursionError) as error:
            example = '{"clicks":[{"item":"42"}]}'
            raise Refusal(400, "body", f"{error}. Send JSON like {example}.") from None
        decoded = self._decoder.decode(self._completed(clicks), "clicks")
        if decoded.rejects:
            place, cause, detail = min(decoded.rejects)
            raise Refusal(422, cause, f"clicks[{place}]: {detail}")
        return decoded.events

    def _completed(self, clicks: list[dict[str, msgspec.Raw]]) -> list[bytes | None]:
        """Add a session and times, if no click has them: a usual pace, that ends now."""
        values = list(map(msgspec.json.encode, clicks))
        slices = self._decoder.split(values, np.arange(len(values)))
        cells = np.concatenate([rows.cells for rows in slices])
        given = (cells["form"] != ABSENT).any(axis=0)
        gap, now = min(MINUTE, self._timeout // 2), wall_clock()
        session = {} if given[SESSION] else {"session": ANONYMOUS}
        times = range(now - gap * (len(clicks) - 1), now + 1, gap)
        return [
            msgspec.json.encode({**click, **session, **({} if given[TIME] else {"ts": ts})})
            for click, ts in zip(clicks, times, strict=True)
        ]


def _version(state: WorkerState) -> Version:
    if not (version := state.served.version):
        raise Refusal(503, "no_model", "There is no model yet. Run `willbuy retrain`.")
    return version


def _key(session: str) -> Array:
    text = session.encode(errors="surrogateescape")
    if b"\0" in text or len(text) > MAX_ID_BYTES:
        raise Refusal(400, "session", f"An id has at most {MAX_ID_BYTES} bytes, and no NUL.")
    return keys_of([session])
