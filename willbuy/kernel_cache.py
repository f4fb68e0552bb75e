"""Keep compiled kernels on disk, under a name that changes with all source that they depend on.

Numba's own cache checks only a kernel's file, although constants and kernels from other files are
compiled into it. All use of Numba's private names is here.
"""

import ast
import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

_ROOT = Path(__file__).parents[1]


def cache_on_disk(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Give a kernel its cache. With no writable folder, each process compiles it anew."""
    with suppress(RuntimeError, OSError):
        dispatcher._cache = _KernelCache(function)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Taken at import, since the files may be replaced before the kernel is first called.
        source = Path(function.__code__.co_filename)
        self._prefix = f"{source.stem}.{function.__name__}-"
        self._digest = _source_digest(source)
        name = f"{self._impl.filename_base}.{self._digest}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, self._digest)

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(Exception):  # A full disk or a damaged index only costs the next start time.
            for path in Path(self.cache_path).glob(f"{self._prefix}*.nb[ic]"):
                if self._digest not in path.name:
                    path.unlink(missing_ok=True)
            super().save_overload(signature, compiled)


@functools.cache
def _source_digest(source: Path) -> str:
    """Digest a file and the willbuy modules that it imports, directly or through others."""
    digests, pending = {}, [source]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported = _read_module(path)
            pending += imported
    everything = b"".join([np.__version__.encode(), *sorted(digests.values())])
    return hashlib.sha256(everything).hexdigest()[:16]


@functools.cache
def _read_module(path: Path) -> tuple[bytes, list[Path]]:
    """Give a file's digest, and the files of the willbuy modules that it imports."""
    text, names = path.read_bytes(), []
    nodes: list[ast.AST] = [ast.parse(text)]
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # What it takes may be a module too.
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif not isinstance(node, ast.expr):
            nodes += ast.iter_child_nodes(node)
    stems = [_ROOT.joinpath(*name.split(".")) for name in names if name.startswith("willbuy.")]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return hashlib.sha256(text).digest(), [file for file in files if file.is_file()]
