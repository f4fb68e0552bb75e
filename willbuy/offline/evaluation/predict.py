"""Score a log with no broker."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.open_sessions import Finished, Sessions, finish_all
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Prediction
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME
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
        visits = step.visits[step.visits.spans["last"] >= since]
        finished = Finished(visits, step.loose_buys, step.time)
        scorer = scorer or version.scorer(Past(settings, version.manifest.parts), finished)
        for scored in scorer.advance(finished, sessions, version.model, _all):
            yield version.predictions(scored)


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
