"""Tell whether a swap can keep the counts."""

from collections import deque

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix
from willbuy.engine.sessions.duplicates import Past, duplicates, most_slack
from willbuy.engine.sessions.events import select
from willbuy.engine.sessions.visits import LONGEST, SPAN, Visits
from willbuy.schemas.times import MIN_TIME

_MAX_VISITS = 500_000


class LatestVisits:
    """The stream's latest visits: enough to tell that new history holds nothing uncounted."""

    def __init__(self, since: int) -> None:
        self._since = since  # all visits that ended from then on are here
        self._batches: deque[tuple[Array, Array]] = deque()
        self._size = 0

    def add(self, visits: Visits, timeout: int) -> None:
        if len(visits := visits[visits.spans["labelled"]]):
            self._batches.append((visits.spans, _digests(visits.spans, visits.events.rows)))
            self._size += len(visits) + 10
        while self._size > _MAX_VISITS:
            spans, _ = self._batches.popleft()
            self._size, self._since = self._size - len(spans) - 10, spans["last"][-1] + timeout + 1

    def cover(self, past: Past, time: int) -> bool:
        """Tell whether the counts at `time` are the same with and without these visits."""
        timeout, batches = (
            past.timeout,
            [(np.empty(0, SPAN), np.empty(0, np.int64)), *self._batches],
        )
        spans = np.concatenate([spans for spans, _ in batches], dtype=SPAN)
        digests = np.concatenate([digests for _, digests in batches])
        for visits in past.pieces(MIN_TIME, time + LONGEST):
            has_ended = visits.spans["last"] + timeout < time
            ended, others = select(visits.spans, has_ended), select(visits.spans, ~has_ended)
            if (
                not np.isin(_digests(ended, visits.events.rows), digests).all()
                or (others["first"] + timeout - most_slack(timeout) < self._since).any()
                or len(duplicates(spans, others, timeout)[0])
            ):
                return False
        return True


@kernel
def _digests(spans: Array, rows: Array) -> Array:
    digests = spans["session"].copy()
    for at in range(len(spans)):
        for row in rows[spans[at].start : spans[at].stop]:
            digests[at] = mix(mix(digests[at] + row.ts * 4 + row.kind) + row.item) + row.category
    return digests
