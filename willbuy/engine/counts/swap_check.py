"""Tell whether a swap can keep the counts."""

from collections import deque

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix
from willbuy.engine.sessions.duplicates import Past, duplicates, max_slack
from willbuy.engine.sessions.events import Rows, select
from willbuy.engine.sessions.open_sessions import Finished
from willbuy.engine.sessions.repeats import event_digests
from willbuy.engine.sessions.visits import LONGEST, SPAN
from willbuy.schemas.times import MIN_TIME

_MAX_VISITS = 500_000


class LatestVisits:
    """The stream's latest visits: enough to tell that new history holds nothing uncounted."""

    def __init__(self, since: int) -> None:
        self._since = since  # all visits that ended from then on are here
        self._batches: deque[tuple[Array, Array]] = deque()
        self._size = 0

    def add(self, finished: Finished, timeout: int) -> None:
        visits, buys = finished.visits[finished.visits.spans["labelled"]], finished.loose_buys.rows
        if len(visits) or len(buys):
            digests = np.append(_digests(visits.spans, visits.events.rows), _buy_digests(buys))
            self._batches.append((visits.spans, digests))
            self._size += len(digests) + 10
        while self._size > _MAX_VISITS:
            spans, digests = self._batches.popleft()
            self._size -= len(digests) + 10
            self._since = int(spans["known"].max(initial=self._since - timeout - 1)) + timeout + 1

    def cover(self, past: Past, time: int) -> bool:
        """Tell whether the counts at `time` are the same with and without these visits."""
        timeout, batches = (
            past.timeout,
            [(np.empty(0, SPAN), np.empty(0, np.int64)), *self._batches],
        )
        spans = np.concatenate([spans for spans, _ in batches], dtype=SPAN)
        digests = np.concatenate([digests for _, digests in batches])
        for visits in past.pieces(MIN_TIME, time + LONGEST):
            has_ended = visits.spans["known"] + timeout < time
            ended, others = select(visits.spans, has_ended), select(visits.spans, ~has_ended)
            if (
                not np.isin(_digests(ended, visits.events.rows), digests).all()
                or (others["first"] + timeout - max_slack(timeout) < self._since).any()
                or len(duplicates(spans, others, timeout)[0])
            ):
                return False
        return bool(np.isin(_buy_digests(past.late_buys(MIN_TIME, time)), digests).all())


def _buy_digests(buys: Rows) -> Array:
    digests: Array = event_digests(buys) + buys["known"]
    return digests


@kernel
def _digests(spans: Array, rows: Array) -> Array:
    digests = np.empty(len(spans), np.int64)
    for at in range(len(spans)):
        digests[at] = spans[at].session + spans[at].known
        for row in rows[spans[at].start : spans[at].context_stop]:
            digests[at] = mix(mix(digests[at] + row.ts * 64 + row.kind) + row.item) + row.category
            digests[at] += row.user * 3 + row.page * 5 + row.source * 7
    return digests
