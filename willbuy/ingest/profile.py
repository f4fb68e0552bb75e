"""What the checks need to know of a shop's events, gathered block by block as they are read."""

from collections import Counter

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import IS_CLICK
from willbuy.ingest.validation import ValidatedRows
from willbuy.schemas.events import BUY, CLICK, KINDS, MAX_AHEAD
from willbuy.schemas.times import DAY, MAX_TIME, MIN_TIME, wall_clock

_SESSIONS = pl.Schema(dict.fromkeys(("session", "first", "last", "clicks"), pl.Int64()))
_BUYS = pl.Schema(dict.fromkeys(("session", "user", "item", "ts"), pl.Int64()))
_LINKS = pl.Schema(dict.fromkeys(("session", "user"), pl.Int64()))
_MAX_NAMES = 10_000


class Profile:
    """Ids are held as their keys. `names` has the text of those that a finding may quote."""

    def __init__(self) -> None:
        self.size, self.first, self.newest = 0, MAX_TIME, MIN_TIME
        self.complete_from = MIN_TIME  # A sample may lack the clicks of earlier buys.
        self.kinds = [0] * len(KINDS)
        self.days = Counter[tuple[int, int]]()  # events by kind and day
        self.future = self.far_future = 0  # events dated ahead of the clock, and by over a day
        self.views = self.crowded_views = self.most_items = 0  # Crowded ones have several items.
        self.names: dict[int, str] = {}
        self._newest_sound = MIN_TIME
        self._horizon = wall_clock() + MAX_AHEAD
        self._sessions, self._buys = [_SESSIONS.to_frame()], [_BUYS.to_frame()]
        self._links, self._clicked = [_LINKS.to_frame()], pl.Series(dtype=pl.Int64)

    def add(self, valid: ValidatedRows) -> None:
        events, rows = valid.events, valid.events.rows
        if not len(rows):
            return
        kinds, times = rows["kind"].copy(), rows["ts"].copy()
        self.size += len(rows)
        self.first, self.newest = (
            min(self.first, int(times.min())),
            max(self.newest, int(times.max())),
        )
        is_sound = times <= self._horizon + DAY
        self._newest_sound = int(times.max(where=is_sound, initial=self._newest_sound))
        self.far_future += len(times) - int(is_sound.sum())
        self.future += int((times > self._horizon).sum())
        for code, count in pl.Series(times // DAY * len(KINDS) + kinds).value_counts().rows():
            self.days[code % len(KINDS), code // len(KINDS)] += count
            self.kinds[code % len(KINDS)] += count
        is_further = valid.is_further_item[kinds == CLICK]
        sizes = np.diff(np.flatnonzero(~is_further), append=len(is_further))
        self.views, self.crowded_views = (
            self.views + len(sizes),
            self.crowded_views + (sizes > 1).sum(),
        )
        self.most_items = max(self.most_items, int(sizes.max(initial=0)))

        frame = pl.DataFrame({name: rows[name].copy() for name in _BUYS}, _BUYS)
        clicks, ts = frame.filter(IS_CLICK[kinds]), pl.col("ts")
        spans = clicks.group_by("session").agg(first=ts.min(), last=ts.max(), clicks=pl.len())
        self._sessions.append(spans.cast(_SESSIONS))
        self._buys.append(frame.filter(kinds == BUY))
        links = (
            frame["session", "user"].filter(pl.col("user") != 0, pl.col("session") != 0).unique()
        )
        self._links.append(links)
        self._clicked = pl.concat([self._clicked, clicks["item"]]).unique()

        def name(field: str, places: Array) -> None:
            if len(self.names) < _MAX_NAMES:
                some = events[places]
                self.names.update(zip(some.rows[field].tolist(), some.texts(field), strict=True))

        name("item", np.flatnonzero(kinds == BUY)[:5])
        name("item", np.flatnonzero(IS_CLICK[kinds])[:1])
        for field, keys in (("session", clicks["session"]), ("user", links["user"])):
            name(
                field,
                np.flatnonzero(
                    rows[field] == (keys.gather_every(len(keys) // 2000 + 1).mode().min() or 0)
                )[:1],
            )

    @property
    def last(self) -> int:
        """The newest time but for strays in the far future, which are moved back to it.

        At its own time, one such row would be all that a training window holds.
        """
        return self._newest_sound if self.far_future < self.size / 2 else self.newest

    @property
    def sessions(self) -> pl.DataFrame:
        """The first and last click, and the number of clicks, of each session that has any."""
        if len(self._sessions) > 1:
            merged = pl.col("first").min(), pl.col("last").max(), pl.col("clicks").sum()
            parts = pl.concat(self._sessions).lazy().group_by("session").agg(*merged)
            self._sessions = [parts.collect(engine="streaming")]
        return self._sessions[0]

    @property
    def buys(self) -> pl.DataFrame:
        return pl.concat(self._buys).filter(pl.col("ts") >= self.complete_from)

    @property
    def links(self) -> pl.DataFrame:
        """The distinct pairs of a session and a user."""
        if len(self._links) > 1:
            self._links = [pl.concat(self._links).unique()]
        return self._links[0]

    @property
    def clicked_items(self) -> pl.Series:
        return self._clicked

    @property
    def links_users(self) -> bool:
        return bool((self.links["session"] != self.links["user"]).any())

    def count_sessions(self) -> int:
        """Count the sessions that have a click or a buy."""
        buyers = pl.concat(self._buys)["session"].unique()
        return len(self.sessions) + int(
            ((buyers != 0) & ~buyers.is_in(self.sessions["session"].implode())).sum()
        )
