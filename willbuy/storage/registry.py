"""Model versions, which never change, and the pointer to the one that serves."""

import hashlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import FileLock

from willbuy.engine.counts.tables import Counts
from willbuy.engine.models.model import Model
from willbuy.engine.sessions.visits import LONGEST
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, wall_clock
from willbuy.storage import home
from willbuy.storage.history_reader import Past
from willbuy.storage.version import COUNTS, MANIFEST, SUMS, Manifest, Version, holdout_of

Action = Literal["promoted", "rolled back", "restored"]


class PointerMove(msgspec.Struct, frozen=True):
    """What happened to a version, and by which command. A rollback restores the one before."""

    at: int
    version: str
    action: Action
    by: str


class Pointer(home.Document):
    """Which version serves."""

    current: str | None = None
    earlier: tuple[str, ...] = ()  # what rollbacks return to, the latest last
    changed: int = 0
    rolled_back: tuple[str, ...] = ()  # what rollbacks left since the last promotion
    moves: tuple[PointerMove, ...] = ()  # oldest first


class Registry:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = settings.home_path / "models"
        self._lock = FileLock(settings.home_path / "models.lock")

    def names(self) -> list[str]:
        """List the versions, oldest first."""
        found = (path.name for path in self.folder.glob("v*"))
        return sorted(filter(_is_name, found), key=number_of)

    def next_name(self) -> str:
        return f"v{max(map(number_of, self.names()), default=0) + 1}"

    def pointer(self) -> Pointer:
        pointer = home.read(self.folder / "current.json", Pointer) or Pointer()
        if pointer.current and not pointer.moves:  # Format 1 kept only the time of the last one.
            action: Action = "restored" if pointer.rolled_back else "promoted"
            pointer.moves = (PointerMove(pointer.changed, pointer.current, action, "willbuy 0.1"),)
        return pointer

    def resolve(self, name: str | None = None) -> str:
        """Check a version's name, or give the current one's."""
        name = name or self.pointer().current
        if name is None:
            raise WillbuyError(
                f"There is no model in {self.settings.home_path}. Run `willbuy retrain` first."
            )
        name = "v" + name.lower().removeprefix("v")
        if name not in self.names():
            raise WillbuyError(f"There is no model {name}. See `willbuy models list`.")
        return name

    def manifest(self, name: str) -> Manifest:
        if not (manifest := home.read(self.folder / name / MANIFEST, Manifest)):
            raise _damaged(name, f"{MANIFEST} is missing")
        return manifest

    def load(self, name: str | None = None) -> Version:
        """Load a version, by default the current one, once every file of it has been checked."""
        name = self.resolve(name)
        folder = self.folder / name
        try:
            sums = (folder / SUMS).read_bytes()
            if sums != _checksums(folder):
                raise _damaged(name, "its files do not match their checksums")
        except OSError as error:
            raise _damaged(name, str(error)) from None
        manifest = self.manifest(name)
        manifest.rules.check(self.settings, f"Model {name}")
        try:
            Past(self.settings, manifest.parts).check()
        except WillbuyError as error:
            raise WillbuyError(f"Model {name} cannot be used. {error}") from None
        files = {file: (folder / file).read_bytes() for file in manifest.model_files}
        return Version(name, folder, manifest, Model.from_files(files), holdout_of(self.settings))

    def publish(
        self,
        model: Model,
        past: Past,
        *,
        drops: int,
        trained: tuple[int, int],
        notes: dict[str, Any],
        extras: Mapping[str, bytes] | None = None,
    ) -> str:
        """Store a new version and name it. It serves only once it is promoted.

        `past` is the committed history with its count of `drops`, `trained` the period of last
        clicks that the model saw, and `extras` more files, such as the report.
        """
        # Short of the end, so that a stream that overlaps the newest visits can start from it.
        counted_until = max(past.until - 3 * LONGEST, MIN_TIME)
        counts = Counts()
        for _, counted in past.counted(until=counted_until):
            counts.add(counted)
        files = model.to_files()
        manifest = Manifest(
            created=wall_clock(),
            rules=home.Rules.of(self.settings),
            parts=past.parts,
            drops=drops,
            trained=trained,
            counted_until=counted_until,
            model_files=list(files),
            notes=notes,
            holes=past.holes,
        )
        with FileLock(self.settings.home_path / "publish.lock"):
            draft = self.folder / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            for file, data in {**files, **(extras or {})}.items():
                home.write_bytes(draft / file, [data])
            home.write_bytes(draft / COUNTS, home.framed(counts.changes(whole=True).entries))
            home.write(draft / MANIFEST, manifest)
            home.write_bytes(draft / SUMS, [_checksums(draft)])
            name = self.next_name()
            draft.rename(self.folder / name)
        return name

    def promote(self, name: str, by: str = "models promote") -> str:
        with self._lock:
            name, old = self.load(name).name, self.pointer()
            earlier = [each for each in (*old.earlier, old.current) if each and each != name]
            actions: dict[str, Action] = {name: "promoted"}
            if old.current and number_of(old.current) > number_of(name):
                actions[old.current] = "rolled back"
            self._point(Pointer(current=name, earlier=tuple(earlier)), actions, by)
        return name

    def promote_unless_moved(self, name: str, seen: Pointer, by: str) -> bool:
        """Promote, unless somebody has chosen a version since the pointer was `seen`."""
        with self._lock:
            if is_same := self.pointer() == seen:
                self.promote(name, by)
        return is_same

    def rollback(self) -> str:
        """Return to the version that served before the current one."""
        with self._lock:
            old = self.pointer()
            earlier = [name for name in old.earlier if name in self.names()]
            if not (earlier and old.current):
                raise WillbuyError("No version served before this one. See `willbuy models list`.")
            name = self.load(earlier.pop()).name
            left = (*old.rolled_back, old.current)
            pointer = Pointer(current=name, earlier=tuple(earlier), rolled_back=left)
            self._point(pointer, {old.current: "rolled back", name: "restored"}, "models rollback")
        return name

    def prune(self) -> None:
        """Delete all but the newest versions, the current one and the one before it."""
        with self._lock:
            pointer, old = self.pointer(), self.names()[: -self.settings.keep_versions]
            kept = (pointer.current, *pointer.earlier[-1:])
            for name in (each for each in old if each not in kept):
                shutil.rmtree(self.folder / "pruned", ignore_errors=True)
                shutil.rmtree((self.folder / name).rename(self.folder / "pruned"))

    def _point(self, pointer: Pointer, actions: Mapping[str, Action], by: str) -> None:
        pointer.changed, names = wall_clock(), self.names()
        pointer.moves = (
            *(move for move in self.pointer().moves if move.version in names),
            *(PointerMove(pointer.changed, name, action, by) for name, action in actions.items()),
        )
        home.write(self.folder / "current.json", pointer)


def number_of(name: str) -> int:
    return int(name[1:])


def _is_name(name: str) -> bool:
    return bool(re.fullmatch(r"v\d+", name))


def _checksums(folder: Path) -> bytes:
    """List a folder's files as `sha256sum` does."""
    lines = []
    for path in sorted(folder.iterdir()):
        if path.name != SUMS and not path.name.startswith("."):
            with path.open("rb") as file:
                lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
    return "".join(lines).encode()


def _damaged(name: str, how: str) -> WillbuyError:
    return WillbuyError(
        f"Model {name} is damaged: {how}. Choose another with `willbuy models promote`, or retrain."
    )
