"""Fetch Apache Kafka's jars, and trust none that differs from its SHA-256 in kafka_jars.txt.

That file lists what `jgo.resolve` gives for org.apache.kafka:kafka_2.13 and org.slf4j:slf4j-simple.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from willbuy.schemas.errors import WillbuyError

VERSION = "4.1.2"


class Jar(NamedTuple):
    group: str
    artifact: str
    version: str
    sha256: str

    @property
    def file(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    def is_at(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


JARS = [
    Jar(*line.replace(":", " ").split())
    for line in Path(__file__).with_suffix(".txt").read_text("ascii").splitlines()
]


def kafka_jars() -> list[Path]:
    """Give the jars' paths, having fetched each one that is missing or damaged."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "willbuy"
    folder = cache.absolute() / f"kafka-{VERSION}"
    if _lacking(folder):
        with FileLock(cache / "lock"):
            if lacking := _lacking(folder):  # Another process may have fetched them meanwhile.
                what = f"Apache Kafka {VERSION} ({len(lacking)} of {len(JARS)} files, 45 MB in all)"
                print(f"Fetching {what} into {folder}", file=sys.stderr)
                for jar in lacking:
                    _fetch(jar, folder)
    return [folder / jar.file for jar in JARS]


def _lacking(folder: Path) -> list[Jar]:
    return [jar for jar in JARS if not jar.is_at(folder / jar.file)]


def _fetch(jar: Jar, folder: Path) -> None:
    """Copy a jar from Maven's local repository if it is sound there, or else download it."""
    from jgo.maven import MavenContext

    # jgo takes any file that its repository already holds, so it downloads into an empty one.
    scratch = folder.with_name("partial")
    shutil.rmtree(scratch, ignore_errors=True)
    local, remote = (
        context.project(jar.group, jar.artifact).at_version(jar.version).artifact()
        for context in (MavenContext(), MavenContext(repo_cache=scratch))
    )
    advice = f"Check the network and try again, or copy {folder} from a machine that has it."
    try:
        source = local.cached_path if jar.is_at(local.cached_path) else remote.resolve()
    except Exception as error:  # jgo has no error type of its own.
        raise WillbuyError(
            f"Kafka could not be fetched from Maven Central: {error}\n{advice}"
        ) from None
    if not jar.is_at(source):
        raise WillbuyError(f"The download of {jar.file} does not match its checksum. {advice}")
    folder.mkdir(exist_ok=True)
    shutil.copyfile(source, folder / jar.file)
    shutil.rmtree(scratch, ignore_errors=True)
