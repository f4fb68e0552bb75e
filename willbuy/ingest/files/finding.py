"""Which files DATA stands for, and what their names say."""

import re
from collections.abc import Sequence
from pathlib import Path

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK

_LOG = re.compile(r"[^._~].*\.(csv|tsv|tab|psv|txt|dat|log|jsonl?|ndjson|parquet|pq)(\.gz)?")
_NO_LOG = re.compile(r"readme|licen[cs]e|^solution\.dat|^item_properties|^category_tree")
_ARCHIVE = re.compile(r".*\.(7z|zip|tar|tgz|rar|bz2|xz|zst|tar\.gz)")
_WORDS = {
    CLICK: "clicks?|views?|yoochoose-test",
    CART: "carts?",
    BUY: "buys?|purchases?|orders?|transactions?",
}


def find_logs(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Give the files to read, and those beside them that are passed over."""
    chosen: list[Path] = []
    seen: list[Path] = []
    for path in paths:
        if not path.exists():
            raise WillbuyError(f"{path} does not exist. Give log files, or a folder of them.")
        files = _logs_in(path) if path.is_dir() else [path]
        named = [file for file in files if re.search("clicks|buys", file.name.lower())]
        if any(kind_by_name(file) == CLICK for file in named):
            files, seen = [f for f in files if f in named or kind_by_name(f)], seen + files
        chosen += files
    if len(chosen) > 1:  # The challenge's test sessions would be learnt as never buying.
        seen += chosen
        chosen = [file for file in chosen if not _NO_LOG.search(file.name.lower())]
        chosen = [file for file in chosen if not file.name.startswith("yoochoose-test")] or chosen
    for file in chosen:
        if _ARCHIVE.fullmatch(file.name.lower()):
            raise WillbuyError(f"{file} is an archive. Unpack it, and give the folder.")
    distinct = {file.resolve(): file for file in chosen}
    return list(distinct.values()), sorted(set(seen) - set(chosen))


def kind_by_name(file: Path) -> int | None:
    """Tell what a file holds, if its name says one thing."""
    name = file.name.lower()
    kinds = [k for k, words in _WORDS.items() if re.search(f"(?<![a-z])({words})(?![a-z])", name)]
    kinds = kinds or [k for k, word in ((CLICK, "clicks"), (BUY, "buys")) if word in name]
    return kinds[0] if len(kinds) == 1 else None


def _logs_in(folder: Path) -> list[Path]:
    for pattern in ("*", "**/*"):  # Deeper only for a folder of folders, one for each day.
        logs = [
            file
            for file in sorted(folder.glob(pattern))
            if _LOG.fullmatch(file.name.lower())
            and not _NO_LOG.search(file.name.lower())
            and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
            and file.is_file()
        ]
        if logs:
            return logs
    if archives := [file for file in folder.iterdir() if _ARCHIVE.fullmatch(file.name.lower())]:
        return archives
    raise WillbuyError(f"{folder} holds no log files (.csv, .tsv, .dat, .jsonl or .parquet).")
