"""The worker's own time, which a jump of the machine's clock does not disturb."""

import time
from collections.abc import Callable

from willbuy.schemas.times import MINUTE, SECOND, wall_clock

_DRIFT = 2 * SECOND
_STEP_LASTS = 10 * MINUTE


def monotonic_ms() -> int:
    return time.monotonic_ns() // 10**6


class SteadyClock:
    """The wall clock as of the start, carried on by the monotonic one.

    It follows a step of the wall clock only once that has lasted ten minutes.
    """

    def __init__(
        self, wall: Callable[[], int] = wall_clock, monotonic: Callable[[], int] = monotonic_ms
    ) -> None:
        self._wall, self._monotonic = wall, monotonic
        self._agreed_at = monotonic()
        self._base = wall() - self._agreed_at

    def __call__(self) -> int:
        now = self._monotonic()
        base = self._wall() - now
        if abs(base - self._base) <= _DRIFT or now - self._agreed_at >= _STEP_LASTS:
            self._base, self._agreed_at = base, now
        return self._base + now
