"""Each test edits a package that holds the real cache and a chain of three small modules."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import willbuy

MODULES = {
    "constant": "STEP = 1\n",
    "between": "from willbuy.constant import STEP\n",
    "unrelated": "",
    "adding": """\
from willbuy import between
from willbuy.engine.kernel import kernel

@kernel
def add(number):
    return number + between.STEP
""",
}
CALL = "from willbuy.adding import add; print(add(10), len(add.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "willbuy"
    (folder / "engine").mkdir(parents=True)
    for name in ("kernel_cache.py", "engine/kernel.py"):
        shutil.copy(Path(willbuy.__file__).parent / name, folder / name)
    for name, text in {"__init__": "", **MODULES}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def call(package, **variables):
    """Give the kernel's result in a new process, and whether it came from the cache."""
    env = {**os.environ, "NUMBA_CACHE_DIR": "", **variables}
    command = [sys.executable, "-B", "-c", CALL]
    result, hits = subprocess.check_output(command, cwd=package.parent, env=env).split()
    return int(result), int(hits) == 1


def test_a_kernel_is_compiled_again_only_when_what_it_imports_changes(package):
    assert call(package) == (11, False)
    (package / "unrelated.py").write_text("STEP = 5\n")
    assert call(package) == (11, True)
    (package / "constant.py").write_text("STEP = 2\n")
    assert call(package) == (12, False)

    [index] = package.glob("__pycache__/*.nbi")  # The outdated one is gone.
    index.write_bytes(index.read_bytes()[:40])
    assert call(package) == (12, False)


def test_a_kernel_runs_with_no_writable_cache_folder(package):
    blocked = package / "__pycache__"
    blocked.touch()  # Unlike a read-only folder, a file in its place stops root too.
    assert call(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (11, False)
