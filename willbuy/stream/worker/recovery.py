"""Build a state from the best state there is. The session log supplies the rest."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from willbuy.engine.counts.tables import Counts
from willbuy.engine.scorer import Scorer
from willbuy.engine.sessions.open_sessions import Sessions
from willbuy.engine.sessions.timeline import Timeline
from willbuy.schemas.errors import WillbuyError
from willbuy.storage import home
from willbuy.storage.checkpoints import Checkpoint, Head, Saved, Store, snapshot_path
from willbuy.storage.history import History
from willbuy.stream.session_log.manifest import AFRESH, StreamManifest
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.state import WorkerState

log = logging.getLogger(__name__)
_Loaded = TypeVar("_Loaded")


def recover(
    manifest: StreamManifest, serving: ServedModel, store: Store, bounds: tuple[int, int]
) -> WorkerState:
    """Take the newer of the local checkpoint and the snapshot; else begin where the archive ends.

    Each of the three lies before every message that is still owed.
    """
    snapshot, (start, end) = snapshot_path(serving.settings, manifest.id), bounds

    def from_home() -> Saved | None:
        return Saved(home.read_framed(snapshot), snapshot) if snapshot.exists() else None

    found = []
    for name, source, holder in (
        ("RocksDB", store.saved, store),
        ("the snapshot", from_home, None),
    ):
        saved = _unless_damaged(source, holder)
        if saved and (saved.head.stream, saved.head.basis) == (manifest.id, serving.basis):
            found.append((name, saved, holder))
    for name, saved, holder in sorted(found, key=lambda each: -each[1].head.offset):
        load = functools.partial(_restored, manifest, serving, saved)
        if start <= saved.head.offset <= end and (state := _unless_damaged(load, holder)):
            log.info("Going on from %s, at block %d.", name, saved.head.offset)
            return state
    timeline = archived(manifest, serving.history)
    if not start <= timeline.offset <= end:
        raise WillbuyError(
            f"The session log holds offsets {start} to {end}, and the history needs it from "
            f"{timeline.offset}. Restore the home from a newer backup. {AFRESH}"
        )
    return WorkerState(manifest, serving, timeline)


def archived(manifest: StreamManifest, history: History) -> Timeline:
    """Give the timeline at the point up to which the history holds the stream's visits."""
    if entries := history.cursor(manifest.id):
        return _timeline(Saved(entries, "The history's cursor"))
    return Timeline(0, manifest.clock(), Sessions(manifest.rules.timeout))


def cursor_of(manifest: StreamManifest, timeline: Timeline) -> Iterator[bytes]:
    """Give what `archived` reads, for the timeline as it is when the first entry is asked for."""
    head = Head(stream=manifest.id, offset=timeline.offset, clock=timeline.clock)
    yield from Checkpoint(head, (timeline.sessions.changes(whole=True),)).entries()


def _timeline(saved: Saved) -> Timeline:
    sessions = Sessions(saved.head.clock.timeout)
    sessions.restore(saved.journal(0))
    return Timeline(saved.head.offset, saved.head.clock, sessions)


def _restored(manifest: StreamManifest, serving: ServedModel, saved: Saved) -> WorkerState:
    state = WorkerState(manifest, serving, _timeline(saved))
    state.effort = saved.head.effort
    if saved.head.counted is not None:
        counts = Counts()
        counts.restore(saved.journal(1))
        state.scorer = Scorer(serving.past, counts, saved.head.counted)
    return state


def _unless_damaged(load: Callable[[], _Loaded], store: Store | None) -> _Loaded | None:
    try:
        return load()
    except Exception as error:  # rocksdict raises nothing more exact.
        log.warning("Stored state cannot be read, and is rebuilt: %s", error)
        if store:
            store.clear()
        return None
