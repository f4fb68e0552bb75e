"""Score a log with no broker."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.engine.kernel import Array
from willbuy.engine.scorer import Scored
from willbuy.engine.sessions.duplicates import held_by
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.open_sessions import Finished, Sessions, finish_all
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Prediction
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.history import History, with_archived
from willbuy.storage.history_reader import Past
from willbuy.storage.home import write_bytes
from willbuy.storage.version import Version


def predict(
    settings: Settings, version: Version, chunks: Iterable[Events], since: int = MIN_TIME
) -> Iterator[list[Prediction]]:
    """Predict the visits whose last click is at or after `since`, as if they were all there is."""
    sessions, scorer = Sessions(settings.timeout_ms), None
    for step in finish_all(chunks, sessions):
        if step.time - sessions.timeout <= since:
            continue
        visits = step.visits[step.visits.spans["known"] >= since]
        finished = Finished(visits, step.loose_buys, step.time)
        scorer = scorer or version.scorer(version.past(settings), finished)
        for scored in scorer.advance(finished, sessions, version.model, _all):
            yield version.predictions(scored)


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
