"""How loops over single events are compiled."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numpy.typing import NDArray

from willbuy.kernel_cache import cache_on_disk

Array: TypeAlias = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and let other threads run meanwhile."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    cache_on_disk(compiled, function)
    return cast(_Function, compiled)
