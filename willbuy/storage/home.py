"""The home folder: its identity, and documents that are written whole or not at all."""

import os
import struct
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_duration

FORMAT = 2
_FRAME = struct.Struct("<II")


class Unreadable(WillbuyError):
    """Stored data is damaged, or of a newer release."""


class Document(msgspec.Struct, kw_only=True):
    """Anything stored, with the version of its format."""

    format: int = FORMAT


class Rules(msgspec.Struct, frozen=True):
    """The settings that decide what a visit is. Whatever holds visits records them."""

    timeout: int
    carts: bool

    @classmethod
    def of(cls, settings: Settings) -> "Rules":
        return cls(settings.timeout_ms, settings.carts)

    def check(self, settings: Settings, holder: str) -> None:
        if self != Rules.of(settings):
            flags = (
                f"--timeout {format_duration(self.timeout)} --{'' if self.carts else 'no-'}carts"
            )
            raise WillbuyError(
                f"{holder} was made with {flags}, and these settings differ. "
                "Use the same, or start again with another --home and --topic-prefix."
            )


_Document = TypeVar("_Document", bound=Document)


def decode(data: bytes, kind: type[_Document], name: object) -> _Document:
    try:
        if (found := msgspec.json.decode(data, type=Document).format) > FORMAT:
            raise Unreadable(f"{name} has format {found}, of a newer willbuy. Upgrade this one.")
        return msgspec.json.decode(data, type=kind)
    except ValueError as error:
        raise Unreadable(f"{name} is damaged ({error}). Restore it from a backup.") from None


def read(path: Path, kind: type[_Document]) -> _Document | None:
    """Read a document, or give None if there is none."""
    try:
        return decode(path.read_bytes(), kind, path)
    except FileNotFoundError:
        return None


def encode(document: Document) -> bytes:
    return msgspec.json.encode(msgspec.structs.replace(document, format=FORMAT))


def write(path: Path, document: Document) -> None:
    """Store a document so that it outlasts a power cut, with the files beside it that it names."""
    write_bytes(path, [msgspec.json.format(encode(document))])
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot.
            os.fsync(folder)
    finally:
        os.close(folder)


def write_bytes(path: Path, pieces: Iterable[bytes]) -> None:
    """Replace a file in one step, once all of it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def framed(entries: Iterable[bytes]) -> Iterator[bytes]:
    """Put each entry's length and checksum before it, so that many share a file."""
    for entry in entries:
        yield _FRAME.pack(len(entry), zlib.crc32(entry))
        yield entry


def read_framed(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while frame := file.read(_FRAME.size):
            size, checksum = _FRAME.unpack(frame.ljust(_FRAME.size, b"\xff"))
            if size > 2**30 or zlib.crc32(entry := file.read(size)) != checksum:
                raise Unreadable(f"{path} is damaged. Restore it from a backup.")
            yield entry


class _Identity(Document):
    id: str


def home_id(settings: Settings) -> str:
    """Name the home, so that workers can tell whether they share one."""
    path = settings.home_path / "home.json"
    with FileLock(settings.home_path / "home.lock"):
        if not (identity := read(path, _Identity)):
            write(path, identity := _Identity(id=uuid.uuid4().hex))
    return identity.id
