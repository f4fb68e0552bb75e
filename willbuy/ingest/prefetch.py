"""Use the second core: polars, NumPy and the kernels let other threads run."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")


def prefetch(items: Iterable[_Item]) -> Iterator[_Item]:
    """Give each item while a thread makes the next.

    >>> list(prefetch(range(3)))
    [0, 1, 2]
    """
    # The thread ends with its executor. Joining it here could happen on that very thread.
    rest, thread = iter(items), ThreadPoolExecutor(1, "ahead")
    coming = thread.submit(list, islice(rest, 1))
    while made := coming.result():
        coming = thread.submit(list, islice(rest, 1))
        yield made.pop()
