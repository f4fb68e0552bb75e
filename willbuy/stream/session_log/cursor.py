"""The cursor: the timeline at the offset up to which the history holds a stream's visits."""

import logging
from collections.abc import Iterator

import msgspec

from willbuy.engine.sessions.open_sessions import Sessions
from willbuy.engine.sessions.timeline import Timeline
from willbuy.storage.checkpoints import Checkpoint, Head, Saved
from willbuy.storage.history import History
from willbuy.stream.session_log.manifest import StreamManifest
from willbuy.stream.session_log.reader import LogReader

logger = logging.getLogger(__name__)

RESTORED = "restored"
"""Stands in for a topic's id, so that the topic is read anew."""


def saved_cursor(manifest: StreamManifest, history: History) -> Saved | None:
    entries = history.cursor(manifest.id)
    return Saved(entries, "The history's cursor") if entries else None


def timeline_of(manifest: StreamManifest, saved: Saved | None) -> Timeline:
    """Load the timeline of a cursor or a checkpoint, or else give the stream's first."""
    if not saved:
        return Timeline(0, manifest.first_watermark(), Sessions(manifest.rules.timeout))
    head = saved.head
    for source, name in zip(head.watermark.sources, manifest.first_sources, strict=False):
        source.topic, source.partition = name  # Format 1 did not store the names.
    timeline = Timeline(head.offset, head.watermark, Sessions(manifest.rules.timeout))
    timeline.totals, timeline.checksum = head.totals, head.checksum
    timeline.sessions.restore(saved.journal(0))
    timeline.recent.restore(saved.journal(1))
    timeline.sessions.links.restore(saved.journal(2))
    return timeline


def checkpoint_of(manifest: StreamManifest, timeline: Timeline, *, whole: bool) -> Checkpoint:
    """Give what `timeline_of` reads: all of it, or what changed since the last call."""
    head = Head(
        stream=manifest.id,
        offset=timeline.offset,
        checksum=timeline.checksum,
        watermark=timeline.watermark.copy(),
        totals=msgspec.structs.replace(timeline.totals),
    )
    parts = timeline.sessions, timeline.recent, timeline.sessions.links
    return Checkpoint(head, tuple(part.changes(whole=whole) for part in parts))


def cursor_of(manifest: StreamManifest, timeline: Timeline) -> Iterator[bytes]:
    """Give the cursor of the timeline as it is when the first entry is asked for."""
    yield from checkpoint_of(manifest, timeline, whole=True).entries()


async def is_lost(manifest: StreamManifest, history: History, reader: LogReader) -> bool:
    """Tell whether the history is ahead of the session log, as after Kafka was restored."""
    saved = saved_cursor(manifest, history)
    return saved is not None and await reader.has_lost(saved.head.offset, saved.head.checksum)


async def rejoin(manifest: StreamManifest, history: History, reader: LogReader) -> None:
    """Let a cursor that is lost go on at the log's end. `history` must be entered.

    The input topics are then read anew, and what the history holds is recognised as a repeat.
    """
    if not await is_lost(manifest, history, reader):
        return
    logger.warning("Kafka is older than the history, as after a restore: reading the topics anew.")
    timeline = timeline_of(manifest, saved_cursor(manifest, history))
    timeline.offset = (await reader.bounds()).end
    timeline.checksum = await reader.checksum_before(timeline.offset)
    timeline.watermark.topic_ids = dict.fromkeys(manifest.starts, RESTORED)
    history.archive([], manifest.id, "", cursor_of(manifest, timeline))
    history.commit()
