"""Measure a lift from log files, the topics or the history."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from willbuy.actions.audience_records import selection_of
from willbuy.actions.experiment import Orders, buys_and_links, measure_lift
from willbuy.actions.lift import Lift
from willbuy.actions.selection import Crossings
from willbuy.actions.visitors import ACTIVITY, activity_of
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.visits import LONGEST, MAX_DELAY
from willbuy.ingest.files.reader import Log
from willbuy.ingest.files.sorting import TimeSort
from willbuy.offline.evaluation.predict import predict_scores
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant, format_minute
from willbuy.storage.history import History
from willbuy.storage.registry import Registry, number_of
from willbuy.storage.version import Version
from willbuy.stream.kafka.lookback import reaches_back
from willbuy.stream.lift import read_crossings, read_orders


class Source(NamedTuple):
    """Where the events come from: a log or, without one, the stream."""

    settings: Settings
    log: Log | None = None
    say: Callable[[str], None] = lambda _: None


def lift_above(source: Source, above: float, since: int) -> Lift:
    """Compare the visitors whose live probability reached `above`."""
    settings = source.settings
    if not source.log and _is_in_topics(settings, since, "scores", "clicks", "buys"):
        crossings = asyncio.run(read_crossings(settings, above, since))
        _check_trained_before(settings, crossings.first_by_model)
        orders = asyncio.run(read_orders(settings, since))
        return measure_lift(crossings.selection(), orders, settings.holdout_share)

    if not settings.holdout_share:
        raise WillbuyError("Give the --holdout that the workers had, like --holdout 10%.")
    version = _version_before(settings, since)
    chunks = _chunks(source, min(since, version.manifest.trained[1]))
    source.say(f"Scoring the events with model {version.name}.")
    crossings = Crossings(above, since)
    for scores in predict_scores(settings, version, chunks(), since):
        crossings.add(scores)
    return measure_lift(crossings.selection(), orders_in(chunks()), settings.holdout_share)


def lift_of_audience(source: Source, listed: Path, since: int) -> Lift:
    """Compare the visitors of a list, from when it was made, or from `since` if that is later."""
    settings = source.settings
    selection = selection_of(settings, listed, since)
    since = selection.members["ts"][0]
    if not source.log and _is_in_topics(settings, since, "clicks", "buys"):
        orders = asyncio.run(read_orders(settings, since))
    else:
        orders = orders_in(_chunks(source, since)())
    return measure_lift(selection, orders, settings.holdout_share)


def orders_in(chunks: Iterable[Events]) -> Orders:
    frames = [buys_and_links(activity_of(chunk)) for chunk in chunks]
    return Orders.of(buys_and_links(pl.concat([ACTIVITY.to_frame(), *frames])))


def _is_in_topics(settings: Settings, since: int, *names: str) -> bool:
    if "scores" in names and not settings.live:
        return False
    return all(asyncio.run(reaches_back(settings, name, since)) for name in names)


def _chunks(source: Source, since: int) -> Callable[[], Iterator[Events]]:
    """Give a way to read the log's events in time order, or else the history's."""
    if source.log:
        return source.log.chunks
    source.say("The topics do not reach back so far. Reading the history.")
    past, events, since = History(source.settings).past(), TimeSort(), since - LONGEST
    loose = past.loose_buys()
    loose = loose[(since <= loose.rows["ts"]) & (loose.rows["ts"] <= past.until)]
    for batch in chain((visits.own_events() for visits in past.visits(since)), [loose]):
        batch.rows["known"] = batch.rows["ts"]  # They are scored in time order, like a file's.
        events.add(batch)
    return events.__iter__


def _version_before(settings: Settings, since: int) -> Version:
    """Of the versions that saw nothing from `since` on, give the one that saw the most."""
    registry = Registry(settings)
    ends = {name: registry.manifest(name).trained[1] for name in registry.names()}
    if not (earlier := [name for name, end in ends.items() if end <= since]):
        raise WillbuyError(
            f"No model version was trained before {format_minute(since)} UTC, and a later one "
            "knows who went on to buy. Make one with `willbuy retrain --no-promote --until "
            f"{format_instant(since)}`, or give a later --since."
        )
    return registry.load(max(earlier, key=lambda name: (ends[name], number_of(name))))


def _check_trained_before(settings: Settings, first_by_model: dict[str, int]) -> None:
    """Refuse a replay of what a model was trained on. Late clicks may be a day behind a model."""
    registry = Registry(settings)
    for name in first_by_model.keys() & set(registry.names()):
        if (end := registry.manifest(name).trained[1]) > first_by_model[name] + MAX_DELAY:
            raise WillbuyError(
                f"Model {name} scored visits that it was trained on. Give a --since after its "
                f"training data, which ends at {format_instant(end)}."
            )
