"""How the small functions that kernels call for each token or cell are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def inlined(function: _Function) -> _Function:
    """Compile into each kernel that calls it. It cannot be called from Python, nor make an array.

    Without Numba's runtime (`_nrt`), its arrays' references are not counted, which would take
    several times as long as its own work. Leaving out the wrappers saves compile time.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))
