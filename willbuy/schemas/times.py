"""Instants and durations, held everywhere as whole milliseconds."""

import re
import time
from datetime import UTC, datetime, timedelta

from willbuy.schemas.errors import WillbuyError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# Before and after every event, with room to add a duration inside 64 bits.
MIN_TIME = -(2**61)
MAX_TIME = 2**61

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}


def wall_clock() -> int:
    return time.time_ns() // 10**6


def parse_duration(text: str) -> int:
    """Read a number with a unit.

    >>> parse_duration("1.5h")
    5400000
    """
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|[dhms])", text.strip().lower())
    if not match:
        raise WillbuyError(f"{text!r} is not a duration. Write it like 90s, 60m, 6h or 30d.")
    return round(float(match[1]) * _UNITS[match[2]])


def format_duration(ms: int) -> str:
    """Write a duration in the largest unit that keeps it whole."""
    return next(f"{ms // size}{unit}" for unit, size in _UNITS.items() if ms % size == 0)


def parse_instant(text: str) -> int:
    """Read an ISO date or time, in UTC unless it has an offset."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise WillbuyError(
            f"{text!r} is not an ISO date or time. Write it like 2014-09-01 or 2014-09-01T12:00."
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def format_instant(ms: int) -> str:
    """Write an instant as ISO 8601 in UTC.

    >>> format_instant(1396867869277)
    '2014-04-07T10:51:09.277Z'
    """
    moment = _EPOCH + timedelta(milliseconds=int(ms))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_minute(ms: int) -> str:
    return format_instant(ms)[:16].replace("T", " ")


def format_period(period: tuple[int, int]) -> str:
    return " to ".join(map(format_minute, period))
