"""Use the second core: polars, NumPy and the kernels let other threads run."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")


def ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """Give each item while a thread makes the next.

    >>> list(ahead(range(3)))
    [0, 1, 2]
    """
    rest = iter(items)
    with ThreadPoolExecutor(1, "ahead") as thread:
        coming = thread.submit(list, islice(rest, 1))
        while made := coming.result():
            coming = thread.submit(list, islice(rest, 1))
            yield made.pop()
