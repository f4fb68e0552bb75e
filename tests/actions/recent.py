"""Predictions and events for an audience. Times count from T."""

import json

import polars as pl

from willbuy.actions.audience import Recent, choose
from willbuy.actions.visitors import ACTIVITY
from willbuy.schemas.events import BUY
from willbuy.schemas.times import HOUR, format_instant
from willbuy.storage.predictions import parse_verdict, verdict_table

T = 1_600_000_000_000


def visit(session, user=None, probability=0.5, at=0, **more):
    message = {"id": f"{session}@{T + at}", "session": session, "probability": probability}
    message |= {"ended_at": format_instant(T + at + HOUR), "will_buy": probability > 0.05}
    message |= {"items": [{"item": item, "probability": 1} for item in ("=x", "y")], "user": user}
    return parse_verdict(json.dumps(message | {"bought": []} | more))


def event(session, user=None, at=0, kind=BUY, item="y", price=None, quantity=None):
    return session, user, kind, item, T + at, price, quantity


def activity(events):
    return pl.DataFrame(events, ACTIVITY, orient="row")


def audience(visits, events=(), now=100 * HOUR, **options):
    return choose(Recent(T, T + now, verdict_table(visits), activity(events)), HOUR, **options)
