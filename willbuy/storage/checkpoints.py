"""A worker's state at an offset of the session log: in RocksDB, and as a snapshot in the home.

State is four journals (open sessions, recent events, links and counts), and a head that says
where they stand. In a file, the head comes first and the journals' entries follow.
"""

import contextlib
import errno
import itertools
import logging
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec
from filelock import FileLock, Timeout
from rocksdict import DBCompressionType, Options, Rdict

from willbuy.engine.journal import Change
from willbuy.engine.sessions.timeline import Totals
from willbuy.engine.sessions.watermark import Watermark
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage import format1, home

logger = logging.getLogger(__name__)

_HEAD = b"head"
_JOURNALS = 4
# What RocksDB says when the fault is the machine's or another process's, and not in its files.
_NOT_DAMAGE = (
    *("While lock file", "lock hold by"),
    *map(os.strerror, (errno.EACCES, errno.EPERM, errno.EROFS, errno.EMFILE, errno.ENFILE)),
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)),
)


class Head(home.Document):
    stream: str
    offset: int
    watermark: Watermark
    checksum: int | None = None  # of the block before `offset`
    totals: Totals = msgspec.field(default_factory=Totals)
    counted: int | None = None  # the time of the counts, if there are any
    history_fingerprint: tuple[str, ...] = ()  # what the counts hold besides the stream
    events_applied: int = 0  # since the state was last built from the history
    journals: tuple[tuple[int, int], ...] = ()  # each one's range of entry numbers


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """What changed since the last checkpoint."""

    head: Head
    changes: tuple[Change, ...]

    def entries(self) -> Iterator[bytes]:
        """Lay out whole changes as a file."""
        journals = [list(change.entries) for change in self.changes]
        ranges = tuple((0, len(entries)) for entries in journals)
        yield home.encode(msgspec.structs.replace(self.head, journals=ranges))
        yield from itertools.chain(*journals)


class Saved:
    """Stored state, to be read journal by journal."""

    def __init__(self, entries: Iterator[bytes], name: object) -> None:
        data = next(entries, b"")
        if home.decode(data, home.Document, name).format == 1:
            data = msgspec.json.encode(format1.head_fields(data))
        self.head = home.decode(data, Head, name)
        self._entries, self._name = entries, name

    def journal(self, number: int) -> Iterator[bytes]:
        for _ in range(*self.head.journals[number]) if number < len(self.head.journals) else ():
            if (entry := next(self._entries, None)) is None:
                raise home.Unreadable(f"{self._name} is cut short. Restore it from a backup.")
            yield entry


class Store:
    """The first state folder that no other worker holds. All in it can be rebuilt."""

    def __init__(self, settings: Settings) -> None:
        root = Path(settings.state).expanduser() if settings.state else settings.home_path / "state"
        for number in itertools.count(1):
            self.folder = root / f"{settings.topic_prefix}worker-{number}"
            self._lock = FileLock(f"{self.folder}.lock", thread_local=False)
            try:
                self._lock.acquire(blocking=False)
                break
            except Timeout:
                continue
        try:
            self._open()
        except home.Unreadable as error:
            logger.warning("Stored state cannot be read, and is rebuilt: %s", error)
            self._clear()

    def saved(self) -> Saved | None:
        return Saved(self._entries(), self.folder) if self._get(_HEAD) else None

    def write(self, checkpoint: Checkpoint) -> None:
        """Write the entries, then the head that makes them count, then drop what it replaces."""
        journals = []
        if self._is_damaged:  # The state was rebuilt, so this checkpoint is whole.
            self._clear()
        try:
            for number, change in enumerate(checkpoint.changes):
                start, stop = self._journals[number]
                start = stop if change.whole else start
                for entry in change.entries:
                    self._db[_key(number, stop)] = entry
                    stop += 1
                journals.append((start, stop))
            head = msgspec.structs.replace(checkpoint.head, journals=tuple(journals))
            self._db[_HEAD] = home.encode(head)
            self._db.flush_wal(sync=True)  # A durable put would hold the GIL while it waits.
            for number, (start, _) in enumerate(journals):
                for at in range(self._journals[number][0], start):
                    self._db.delete(_key(number, at))
        except Exception as error:
            raise WillbuyError(
                f"Cannot write to {self.folder}: {error}. Make room and start the worker again; "
                "nothing is lost."
            ) from None
        self._journals[: len(journals)] = journals

    def snapshot(self, path: Path) -> None:
        for draft in path.parent.glob(f".{path.name}.*"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > 60:  # Its writer was killed.
                    draft.unlink()
        home.write_bytes(path, home.framed(self._entries()))

    def _clear(self) -> None:
        self.close(unlock=False)
        shutil.rmtree(self.folder / "rocksdb", ignore_errors=True)
        self._open()

    def close(self, *, unlock: bool = True) -> None:
        with contextlib.suppress(Exception):  # A damaged database fails to close, too.
            self._db.close()
        if unlock:
            self._lock.release()

    def _entries(self) -> Iterator[bytes]:
        keys = (
            _key(number, at) for number, span in enumerate(self._journals) for at in range(*span)
        )
        return itertools.takewhile(bool, map(self._get, itertools.chain([_HEAD], keys)))

    def _get(self, key: bytes) -> bytes:
        with self._telling_damage():
            return cast(bytes, self._db.get(key, b""))

    @contextlib.contextmanager
    def _telling_damage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if type(error) is not Exception:  # rocksdict raises nothing more exact; a bug does.
                raise
            if any(cause in str(error) for cause in _NOT_DAMAGE):
                raise WillbuyError(
                    f"Cannot use {self.folder}: {error}. Stop any other program that has it open, "
                    "or set WILLBUY_STATE; nothing is lost."
                ) from None
            self._is_damaged = True
            raise home.Unreadable(f"{self.folder} is damaged: {error}") from None

    def _open(self) -> None:
        self._journals, self._is_damaged = [(0, 0)] * _JOURNALS, False
        options = Options(raw_mode=True)
        options.set_compression_type(DBCompressionType.none())  # Entries come compressed.
        options.set_write_buffer_size(2**24)
        options.set_keep_log_file_num(2)
        # Entries are large and die young: kept apart, compaction need not copy them.
        options.set_enable_blob_files(True)
        options.set_min_blob_size(4096)
        with self._telling_damage():
            self._db = Rdict(str(self.folder / "rocksdb"), options)
        if saved := self.saved():
            self._journals[: len(saved.head.journals)] = saved.head.journals


def snapshot_path(settings: Settings, stream: str) -> Path:
    return settings.home_path / "snapshots" / f"{stream}.bin"


def _key(journal: int, entry: int) -> bytes:
    return b"%d/%012d" % (journal, entry)
