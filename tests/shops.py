"""Small shops for tests, as plain tuples and as the engine holds them."""

from collections import namedtuple

import polars as pl
from hypothesis import strategies as st

from willbuy.engine.sessions.events import TABLE, Events
from willbuy.engine.sessions.visitors import visitors_of
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.times import DAY, HOUR, MINUTE

Event = namedtuple("Event", "session ts item kind user", defaults=["a", CLICK, ""])
Visit = namedtuple("Visit", "session clicks buys")

START = 1_400_000_000_000


def events_of(rows, labelled=True):
    frame = pl.DataFrame(list(rows), schema=list(Event._fields), orient="row")
    frame = frame.with_columns(labelled=labelled)
    return Events.from_frame(frame.cast({name: TABLE[name] for name in frame.columns}))


def rows_of(events):
    return [Event(*row) for row in events.to_frame().select(Event._fields).rows()]


def visits_of(visits):
    rows = rows_of(visits.events)
    return [
        Visit(rows[start].session, rows[start:split], rows[split:stop])
        for start, split, stop in visits.spans[["start", "split", "stop"]].tolist()
    ]


def users_of(visits):
    """Give each visit's session, its user, and the key of that user's first session."""
    users, found = [*visits.events.texts("user"), ""], visitors_of(visits)
    return list(
        zip(
            visits.sessions(),
            (users[at] for at in found["user_row"]),
            found["origin"].tolist(),
            strict=True,
        )
    )


def slow_visits(rows, timeout=HOUR):
    """Give the visits and the loose buys, as the manual words it."""
    visits, loose = [], []
    for row in sorted(set(rows), key=lambda row: (row.ts, row.kind == BUY, row.item, row.kind)):
        last = next((visit for visit in visits[::-1] if visit.session == row.session), None)
        if row.kind == BUY:
            (last.buys if last and row.ts <= last.clicks[-1].ts + timeout else loose).append(row)
        elif last and row.ts - last.clicks[-1].ts < timeout and row.ts - last.clicks[0].ts < DAY:
            last.clicks.append(row)
        else:
            visits.append(Visit(row.session, [row], []))
    return visits, loose


def logs(step=20 * MINUTE, steps=40):
    """Few ids and coarse times, so that ties, repeats and exact timeouts are common."""
    event = st.builds(
        Event,
        st.sampled_from(["1", "01", "é"]),
        st.integers(0, steps).map(lambda number: START + number * step),
        st.sampled_from(["a", "ab", "b", "10", "9"]),
        st.sampled_from([CLICK, CLICK, CLICK, CART, BUY]),
    )
    return st.lists(event, min_size=1, max_size=40)


def in_lots(rows, sizes):
    """Split a list into lots of these sizes, and the rest."""
    for size in sizes:
        yield rows[:size]
        rows = rows[size:]
    yield rows
