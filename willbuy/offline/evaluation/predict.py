"""Score a log with no broker."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import Features, compute_features
from willbuy.engine.kernel import Array
from willbuy.engine.scorer import Scored, Scorer
from willbuy.engine.sessions.duplicates import held_by
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.open_sessions import Finished, Sessions, finish_all
from willbuy.engine.sessions.visits import Visits
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Prediction, Score
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.history import History, with_archived
from willbuy.storage.history_reader import Past
from willbuy.storage.home import write_bytes
from willbuy.storage.version import Version

logger = logging.getLogger(__name__)

_SLICE = 20_000  # events whose live scores are made at once: each has features of its own


def predict(
    settings: Settings, version: Version, chunks: Iterable[Events], since: int = MIN_TIME
) -> Iterator[list[Prediction]]:
    """Predict the visits whose last click is at or after `since`, as if they were all there is."""
    sessions = Sessions(settings.timeout_ms)
    for scorer, finished in _steps(settings, version, chunks, sessions, since):
        for scored in scorer.advance(finished, sessions, version.model, _all):
            yield version.predictions(scored)


def predict_scores(
    settings: Settings, version: Version, chunks: Iterable[Events], since: int = MIN_TIME
) -> Iterator[list[Score]]:
    """Give the live scores from `since` on, in order of time: one after each event that brings one.

    A score's visitor is its `user` or, where it has none, its `session`.
    """
    for prefixes, features in live_features(settings, version, chunks, since):
        yield version.scores(prefixes, version.model.score_open(features))


def finished_features(
    settings: Settings, version: Version, chunks: Iterable[Events], since: int = MIN_TIME
) -> Iterator[tuple[Visits, Features]]:
    """Give the visits that `predict` scores, with their features."""
    sessions = Sessions(settings.timeout_ms)
    for scorer, finished in _steps(settings, version, chunks, sessions, since):
        yield from (each[:2] for each in scorer.describe(finished, sessions, _all))


def live_features(
    settings: Settings, version: Version, chunks: Iterable[Events], since: int = MIN_TIME
) -> Iterator[tuple[Visits, Features]]:
    """Give the open visits at each of their scores, with their features."""
    sessions = Sessions(settings.timeout_ms)
    slices = (each[at : at + _SLICE] for each in chunks for at in range(0, len(each), _SLICE))
    for scorer, finished in _steps(settings, version, slices, sessions, since):
        yield from (each for each in scorer.advance_live(finished, sessions, since) if len(each[0]))


def _steps(
    settings: Settings, version: Version, chunks: Iterable[Events], sessions: Sessions, since: int
) -> Iterator[tuple[Scorer, Finished]]:
    scorer, strays = None, 0
    for step in finish_all(chunks, sessions):
        strays += step.stray_context
        if step.time > since:
            visits = step.visits[step.visits.spans["known"] >= since]
            finished = Finished(visits, step.loose_buys, step.time)
            scorer = scorer or version.scorer(version.past(settings), finished)
            yield scorer, finished
    if strays:
        logger.warning(
            "%s pages, removals and checkout steps are in no visit, and were not used.",
            f"{strays:,}",
        )


def predict_history(
    settings: Settings, version: Version, since: int = MIN_TIME
) -> Iterator[list[Prediction]]:
    """Predict the latest stream's archived visits as its workers did, however late they came."""
    history = History(settings)
    streams = [part.stream for part in history.past().parts if part.stream]
    if not streams:
        raise WillbuyError("The history holds no stream's visits yet. `willbuy retrain` adds them.")
    stream = streams[-1]
    own = Past(settings, [part for part in history.index.parts if part.stream == stream])
    past = with_archived(settings, version, history, stream)
    counts, timeout, trained_on = Counts(), past.timeout, version.past(settings, stream)
    for stop, counted in past.counted():
        visits = own.between(since, stop)
        ends, since = visits.spans["known"] + timeout, max(since, stop)
        features = compute_features(counts, visits, ends, counted)
        if len(visits):
            in_history = held_by(trained_on, visits)
            yield version.predictions(Scored(visits, version.model.score(features), in_history))


def _all(spans: Array) -> Array:
    return np.ones(len(spans), bool)


def write_scores(path: Path, batches: Iterable[list[Score]]) -> None:
    write_bytes(path, map(msgspec.json.Encoder().encode_lines, batches))


def write_predictions(path: Path, batches: Iterable[list[Prediction]]) -> None:
    """Write prediction messages (.jsonl), or a challenge submission (.dat)."""
    is_submission = path.suffix.lower() == ".dat"
    encode = msgspec.json.Encoder().encode_lines
    write_bytes(path, _submission(batches) if is_submission else map(encode, batches))


def _submission(batches: Iterable[list[Prediction]]) -> Iterator[bytes]:
    """Give one line for each session id that is predicted to buy, in any of its visits."""
    baskets: dict[str, list[str]] = {}
    for batch in batches:
        for each in batch:
            if each.will_buy:
                baskets.setdefault(each.session, []).extend(item.item for item in each.items)
    for session, items in baskets.items():
        if not set(";,\r\n").isdisjoint(session + "".join(items)):
            raise WillbuyError(
                f"Session {session!r} or one of its items holds a comma, semicolon or line break, "
                "which a .dat file cannot. Write to a .jsonl file."
            )
        yield f"{session};{','.join(dict.fromkeys(items))}\n".encode()
