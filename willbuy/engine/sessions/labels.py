"""Which visit a buy labels, for training and evaluation.

A buy belongs to the last visit of its session begun at or before it, up to LATEST_BUY after that
visit's last click. So a label is final only once that long has passed. A buy that still has a
user alone, as when it came in another file than the clicks, goes by that user's visits.
"""

from collections.abc import Iterable

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.visitors import visitors_of
from willbuy.engine.sessions.visits import SPAN, Visits
from willbuy.schemas.times import DAY, MINUTE

LATEST_BUY = DAY

ONE_ORDER = MINUTE
"""Buys this close to each other are lines of one order."""

BOUGHT = np.dtype([("visit", "<i8"), ("item", "<i8"), ("ts", "<i8")])
"""An item that a visit bought, and when it last did."""


def owners(spans: Array, buys: Array) -> Array:
    """Give each buy's place in `spans`, or -1 if it labels none of them.

    `spans` (session, first, last) holds every visit of the buyers' sessions, and `buys`
    (session, ts) are rows of events. Both may be in any order.
    """
    places = np.flatnonzero(np.isin(spans["session"], buys["session"]))
    found = np.full(len(buys), -1)
    if not len(places):
        return found
    sessions = np.concatenate((spans["session"][places], buys["session"]))
    # The sort is stable, so a visit comes before a buy at the instant of its first click.
    order = np.lexsort((np.concatenate((spans["first"][places], buys["ts"])), sessions))
    is_buy = order >= len(places)
    latest = np.maximum.accumulate(np.where(is_buy, -1, np.arange(len(order))))[is_buy]
    buy, visit = order[is_buy][latest >= 0] - len(places), places[order[latest[latest >= 0]]]
    belongs = spans["session"][visit] == buys["session"][buy]
    belongs &= buys["ts"][buy] <= spans["last"][visit] + LATEST_BUY
    found[buy[belongs]] = visit[belongs]
    return found


def bought(visits: Iterable[Visits], loose_buys: Iterable[Events]) -> Array:
    """Give the distinct (visit, item key) pairs that label visits, as sorted BOUGHT rows.

    Visits are numbered through all chunks. `loose_buys` is read after the last of them, so it
    may be a list that fills while they are made.
    """
    spans, visitors, buys = [np.empty(0, SPAN)], [np.empty(0, np.int64)], []
    for chunk in visits:
        spans.append(chunk.spans)
        visitors.append(visitors_of(chunk)["user"].copy())
        buys.append(rows := chunk.buys().rows)
        # A buy that was moved back from the future may have arrived before its clicks.
        firsts = chunk.spans["first"].repeat(chunk.spans["stop"] - chunk.spans["split"])
        rows["ts"] = np.maximum(rows["ts"], firsts)
    buys.extend(chunk.rows for chunk in loose_buys)
    if not buys:
        return np.empty(0, BOUGHT)
    rows = np.concatenate(buys)
    pairs = np.empty(len(rows), BOUGHT)
    joined = np.concatenate(spans, dtype=SPAN)
    pairs["visit"], pairs["item"], pairs["ts"] = owners(joined, rows), rows["item"], rows["ts"]
    if (has_no_session := rows["session"] == 0).any():
        joined["session"], rows["session"] = np.concatenate(visitors), rows["user"]
        pairs["visit"][has_no_session] = owners(joined, rows[has_no_session])
    pairs = pairs[pairs["visit"] >= 0]
    pairs = pairs[np.lexsort((pairs["ts"], pairs["item"], pairs["visit"]))]
    is_latest = np.ones(len(pairs), bool)
    is_latest[:-1] = (np.diff(pairs["visit"]) != 0) | (np.diff(pairs["item"]) != 0)
    return pairs.compress(is_latest)
