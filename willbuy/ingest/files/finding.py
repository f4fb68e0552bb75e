"""Which files DATA stands for, and what their paths say."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from willbuy.ingest.mapping import TYPE, Mapping, plain
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CLICK, PAGE
from willbuy.schemas.input_settings import InputSettings

_ENDING = r"\.(csv|tsv|tab|psv|txt|dat|log|jsonl?|ndjson|parquet|pq)"
_LOG = re.compile(rf".*{_ENDING}(\.(gz|bz2|xz))?|.*(?<!\.tar)\.(gz|bz2|xz)|part-[^.]*")
_NO_EVENTS = re.compile(
    r"readme|licen[cs]e|^solution\.dat|^item_properties|^category_tree|\.(md5|sha\d+|crc)$"
)
_ARCHIVE = re.compile(r"(.*?)\.(7z|zip|tgz|rar|tar(\.\w+)?)")
_UNREAD = re.compile(
    rf".*{_ENDING}\..*|.*\.(zst|lz4|snappy|avro|orc|xlsx?|ods|feather|arrow|\d+)|[^.]*\d[^.]*"
)
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_MAX_WORDS = 5


class LogFile(NamedTuple):
    path: Path
    kind: int | None = None  # what its name or its folder's says that it holds
    columns: dict[str, str] = {}  # noqa: RUF012 - from the key=value parts of its path


class FoundFiles(NamedTuple):
    chosen: list[LogFile]
    doubtful: list[LogFile]  # not to be read, unless they hold events: then the user must choose
    passed_over: list[Path]


def find_logs(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Give the files to read, and those beside them that are not read."""
    chosen, doubtful, passed_over = find_files(paths, Mapping(InputSettings()))
    return [file.path for file in chosen], [file.path for file in doubtful] + passed_over


def find_files(paths: Sequence[Path], mapping: Mapping, home: Path | None = None) -> FoundFiles:
    chosen, doubtful, passed_over = found = FoundFiles([], [], [])
    for path in paths:
        if not path.exists():
            raise WillbuyError(f"{path} does not exist. Give log files, or a folder of them.")
        if path.is_dir():
            _search(path, mapping, home, found)
        elif _ARCHIVE.fullmatch(path.name.lower()):
            raise WillbuyError(f"{path} is an archive. Unpack it, and give the folder.")
        else:
            chosen.append(_described(path, path.parent, mapping))
    if len(chosen) > 1:  # The challenge's test sessions would be learnt as never buying.
        logs = [file for file in chosen if not _NO_EVENTS.search(file.path.name.lower())]
        logs = [file for file in logs if not file.path.name.startswith("yoochoose-test")] or logs
        passed_over += {file.path for file in chosen} - {file.path for file in logs}
        chosen = logs
    distinct = {file.path.resolve(): file for file in chosen}
    doubtful = [file for file in doubtful if file.path.resolve() not in distinct]
    return FoundFiles(list(distinct.values()), doubtful, sorted(passed_over))


def kind_by_name(name: str, mapping: Mapping) -> int | None:
    """Tell what a file holds, if the event types in its name, or their plurals, say one thing."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    kinds, at = set(), 0
    while at < len(words):
        for size in range(_MAX_WORDS, 0, -1):  # The longest first: remove_from_cart is no cart.
            kind = _kind_of("".join(words[at : at + size]), mapping)
            if kind is not None:
                kinds.add(kind)
                break
        at += size
    kinds = kinds or {k for k, word in ((CLICK, "clicks"), (BUY, "buys")) if word in name.lower()}
    if name.startswith("yoochoose-test"):
        return CLICK
    return kinds.pop() if len(kinds) == 1 else None


def _kind_of(name: str, mapping: Mapping) -> int | None:
    kinds = {"view": CLICK, "purchase": BUY, "order": BUY, "transaction": BUY, "page": PAGE}
    kinds |= mapping.all_kinds | {"click": CLICK, "buy": BUY}
    singulars = (name, name.removesuffix("s"), re.sub("ies$", "y", name))
    return next((kinds[each] for each in singulars if each in kinds), None)


def _described(path: Path, top: Path, mapping: Mapping) -> LogFile:
    """Read the folders from `top` down, and the key=value ones right above it."""
    folders = [top.absolute().name, *path.parent.relative_to(top).parts]
    above = top.absolute()
    while "=" in above.name:
        above = above.parent
        folders.insert(0, above.name)
    for folder in path.parents[: len(folders)]:
        _refuse_table(folder)
    pairs = (unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    columns = {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
    # A folder tells a kind only by its whole name, since `shop-orders/` may hold anything.
    stems = (plain(folder.rpartition("=")[2].partition(".")[0]) for folder in reversed(folders))
    kinds = [kind_by_name(path.name, mapping), *(_kind_of(stem, mapping) for stem in stems)]
    return LogFile(path, next((kind for kind in kinds if kind is not None), None), columns)


def _search(top: Path, mapping: Mapping, home: Path | None, found: FoundFiles) -> None:
    files = list(_files_in(top, home))
    names = {file: file.name.lower() for file in files if not _NO_EVENTS.search(file.name.lower())}
    logs = [_described(file, top, mapping) for file, name in names.items() if _LOG.fullmatch(name)]
    others = sorted(set(files) - {file.path for file in logs})
    for other in others:
        archive = _ARCHIVE.fullmatch(name := names.get(other, ""))
        # An archive beside what it held has been unpacked.
        is_unpacked = archive and any(
            archive[1].partition("-")[0] in str(log.path.relative_to(top)).lower() for log in logs
        )
        if archive and not is_unpacked:
            raise WillbuyError(f"{other} is an archive. Unpack it, or name the files to read.")
        if not archive and _UNREAD.fullmatch(name):
            raise WillbuyError(
                f"{other} may hold events, but is not read. Save it as CSV, JSON Lines or Parquet, "
                "move it away, or name the files to read."
            )
    if not logs:
        raise WillbuyError(f"{top} holds no log files (.csv, .tsv, .dat, .jsonl or .parquet).")
    found.passed_over.extend(others)

    clicks = [str(file.path.relative_to(top)).lower() for file in logs if file.kind == CLICK]
    has_own_logs = any(file.path.parent == top for file in logs)
    for file in logs:
        first = file.path.relative_to(top).parts[0].lower()
        is_stray = (
            has_own_logs and file.path.parent != top and not re.search(f"=|{_ENDING}$", first)
        )
        has_type = any(TYPE in mapping.node(key).ranks for key in file.columns)
        words = {plain(part.partition(".")[0]) for part in file.path.relative_to(top).parts}
        if file.kind is None and not has_type and words & mapping.ignored_on_purpose:
            found.passed_over.append(file.path)
        elif file.kind is not None or has_type or not (clicks or is_stray):
            found.chosen.append(file)
        elif first.startswith("events.") and any("clicks" in name for name in clicks):
            found.passed_over.append(file.path)  # the export that the clicks and buys were made of
        else:
            found.doubtful.append(file)


def _files_in(top: Path, home: Path | None) -> Iterator[Path]:
    """Give all files but the hidden ones, the marks of Spark and Office, and willbuy's own."""
    _refuse_table(top)
    for entry in sorted(os.scandir(top), key=lambda entry: entry.name):
        path = top / entry.name
        if not entry.name.startswith((".", "_", "~")):
            if entry.is_file():
                yield path
            elif entry.is_dir() and path.resolve() not in (
                home,
                top.resolve(),
                *top.resolve().parents,
            ):
                yield from _files_in(path, home)


def _refuse_table(folder: Path) -> None:
    """Refuse a table that keeps deleted and replaced rows in its files."""
    formats = [name for log, name in _TABLE_LOGS.items() if (folder / log).is_dir()]
    formats += ["Iceberg"] * any((folder / "metadata").glob("*.metadata.json"))
    if formats:
        raise WillbuyError(
            f"{folder} is a table in the {formats[0]} format, whose files may hold rows that were "
            "deleted or replaced. Export the table as plain Parquet."
        )
