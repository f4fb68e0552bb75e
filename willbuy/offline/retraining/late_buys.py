"""Tell up to when the history's labels are final."""

from willbuy.engine.sessions.labels import LATEST_BUY
from willbuy.engine.sessions.open_sessions import Sessions
from willbuy.schemas.times import MIN_TIME, parse_duration
from willbuy.storage.checkpoints import Saved
from willbuy.storage.history import History

_MAX_WAITING = 0.25
"""A young shop needs a model today, so it waits no longer than this share of its history's age."""


def settled_until(history: History, now: int) -> int:
    """Give the last click before which no visit can still get a buy. `now` is the wall clock.

    A file is complete. A stream's visits wait.
    """
    past = history.past()
    ends = [(part.chunks[-1].until, part.stream) for part in past.parts if part.chunks]
    stream = max(ends, default=(MIN_TIME, ""))[1]
    if not (cursor := history.cursor(stream)):
        return past.until
    time = past.until + past.timeout
    if _has_run_dry(Saved(cursor, "The history's cursor")):
        time = max(time, now)  # Event time stands still, as after a replay. Real time does not.
    longest = min(parse_duration(history.settings.late_buys), LATEST_BUY)
    wait = min(longest, int(_MAX_WAITING * (time - past.since)))
    files = (end for end, source in ends if not source)
    return min(past.until, max([time - wait, *files]))


def _has_run_dry(cursor: Saved) -> bool:
    """Tell whether every visit of the stream had ended, and all of them were archived."""
    watermark = cursor.head.watermark
    left = Sessions(watermark.timeout)
    left.restore(cursor.journal(0))
    return watermark.time > watermark.newest_click + watermark.timeout and not len(left)
