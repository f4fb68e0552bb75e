from collections import Counter

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.shops import Event, events_of
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.times import DAY, HOUR, MAX_TIME, MIN_TIME
from willbuy.stream.replay.period import period_filter

# A coarse grid, a millisecond off at times, so that events often fall right on a limit.
instants = st.builds(lambda n, off: n * 6 * HOUR + off, st.integers(0, 20), st.integers(-1, 1))
events = st.tuples(instants, st.sampled_from("ab"), st.sampled_from([CLICK, CLICK, CART, BUY]))


def frames_of(rows, size):
    events = events_of(Event(session, ts, kind=kind) for ts, session, kind in sorted(rows))
    return list(events.to_frame().iter_slices(size))


def visits_of(frames, timeout):
    return sorted(
        (
            int(span["last"]),
            int(span["first"]),
            session,
            visits[at : at + 1].own_events().rows["ts"].tolist(),
        )
        for finished in finish_all(map(Events.from_frame, frames), Sessions(timeout))
        for visits in [finished.visits]
        for at, (span, session) in enumerate(zip(visits.spans, visits.sessions(), strict=True))
    )


@settings(max_examples=300)
@given(
    rows=st.lists(events, min_size=1, max_size=30),
    size=st.integers(3, 30),
    timeout=st.sampled_from([HOUR, 6 * HOUR, 13 * HOUR, DAY]),
    start=instants | st.just(MIN_TIME),
    stop=instants | st.just(MAX_TIME),
)
def test_a_period_holds_exactly_its_visits_and_their_buys(rows, size, timeout, start, stop):
    frames = frames_of(rows, size)
    whole = visits_of(frames, timeout)

    keep = period_filter(map(Events.from_frame, frames), timeout, start, stop)
    kept = [keep(frame) for frame in frames]

    def dated(ts, session):
        begun = [last for last, first, own, _ in whole if own == session and first <= ts]
        return begun[-1] if begun and ts <= begun[-1] + DAY else ts

    assert visits_of(kept, timeout) == [each for each in whole if start <= each[0] < stop]
    assert Counter(pl.concat(kept).select("ts", "session", "kind").rows()) == Counter(
        row for row in rows if start <= dated(*row[:2]) < stop
    )
