"""Build a replica from the best state there is. The session log supplies the rest."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from willbuy.engine.counts import Counts
from willbuy.engine.scorer import Scorer
from willbuy.engine.sessions import Sessions
from willbuy.engine.timeline import Timeline
from willbuy.schemas.errors import WillbuyError
from willbuy.storage import home
from willbuy.storage.checkpoints import Checkpoint, Head, Saved, Store, snapshot_path
from willbuy.storage.history import History
from willbuy.stream.replica import Replica
from willbuy.stream.serving import Serving
from willbuy.stream.topology import AFRESH, Charter

log = logging.getLogger(__name__)
_Loaded = TypeVar("_Loaded")


def recover(charter: Charter, serving: Serving, store: Store, bounds: tuple[int, int]) -> Replica:
    """Take the newer of the local checkpoint and the snapshot; else begin where the archive ends.

    Each of the three lies before every message that is still owed.
    """
    snapshot, (start, end) = snapshot_path(serving.settings, charter.id), bounds

    def from_home() -> Saved | None:
        return Saved(home.read_framed(snapshot), snapshot) if snapshot.exists() else None

    found = []
    for name, source, holder in (
        ("RocksDB", store.saved, store),
        ("the snapshot", from_home, None),
    ):
        saved = _unless_damaged(source, holder)
        if saved and (saved.head.stream, saved.head.basis) == (charter.id, serving.basis):
            found.append((name, saved, holder))
    for name, saved, holder in sorted(found, key=lambda each: -each[1].head.offset):
        load = functools.partial(_restored, charter, serving, saved)
        if start <= saved.head.offset <= end and (replica := _unless_damaged(load, holder)):
            log.info("Going on from %s, at block %d.", name, saved.head.offset)
            return replica
    timeline = archived(charter, serving.history)
    if not start <= timeline.offset <= end:
        raise WillbuyError(
            f"The session log holds offsets {start} to {end}, and the history needs it from "
            f"{timeline.offset}. Restore the home from a newer backup. {AFRESH}"
        )
    return Replica(charter, serving, timeline)


def archived(charter: Charter, history: History) -> Timeline:
    """Give the timeline at the point up to which the history holds the stream's visits."""
    if entries := history.cursor(charter.id):
        return _timeline(Saved(entries, "The history's cursor"))
    return Timeline(0, charter.clock(), Sessions(charter.rules.timeout))


def cursor_of(charter: Charter, timeline: Timeline) -> Iterator[bytes]:
    """Give what `archived` reads, for the timeline as it is when the first entry is asked for."""
    head = Head(stream=charter.id, offset=timeline.offset, clock=timeline.clock)
    yield from Checkpoint(head, (timeline.sessions.changes(whole=True),)).entries()


def _timeline(saved: Saved) -> Timeline:
    sessions = Sessions(saved.head.clock.timeout)
    sessions.restore(saved.journal(0))
    return Timeline(saved.head.offset, saved.head.clock, sessions)


def _restored(charter: Charter, serving: Serving, saved: Saved) -> Replica:
    replica = Replica(charter, serving, _timeline(saved))
    replica.effort = saved.head.effort
    if saved.head.counted is not None:
        counts = Counts()
        counts.restore(saved.journal(1))
        replica.scorer = Scorer(serving.past, counts, saved.head.counted)
    return replica


def _unless_damaged(load: Callable[[], _Loaded], store: Store | None) -> _Loaded | None:
    try:
        return load()
    except Exception as error:  # rocksdict raises nothing more exact.
        log.warning("Stored state cannot be read, and is rebuilt: %s", error)
        if store:
            store.clear()
        return None
