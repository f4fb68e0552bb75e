"""The lasting random share of visitors whom the shop leaves alone."""

from typing import NamedTuple

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix
from willbuy.engine.sessions.events import keys_of


class Holdout(NamedTuple):
    salt: str = ""
    share: float = 0.0


NO_HOLDOUT = Holdout()


def is_held_out(session_keys: Array, salt: str, share: float) -> Array:
    """Mark a share of the sessions by a salted hash. Raising the share keeps the members."""
    marks: Array = _draws(np.ascontiguousarray(session_keys), keys_of([salt])[0]) < share
    return marks


@kernel
def _draws(keys: Array, salt: int) -> Array:
    """Give each key a number from 0 up to 1. Marks are published: never change this."""
    draws = np.empty(len(keys))
    for at in range(len(keys)):
        draws[at] = (mix(keys[at] ^ salt) & (2**53 - 1)) / 2**53
    return draws
