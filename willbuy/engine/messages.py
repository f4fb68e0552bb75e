"""Turn scored visits into the messages that the worker publishes and `predict` writes."""

from collections.abc import Iterable
from itertools import pairwise, repeat

import numpy as np

from willbuy.engine.holdout import NO_HOLDOUT, Holdout, is_held_out
from willbuy.engine.kernel import Array
from willbuy.engine.models.model import Scores
from willbuy.engine.sessions.carts import rows_in_cart, values_of
from willbuy.engine.sessions.visitors import visitors_of
from willbuy.engine.sessions.visits import Visits, ranges
from willbuy.schemas.messages import Item, Prediction, Score

MAX_LISTED = 200
"""Items in `bought`, and in `carted`. A bot's message must still fit in a Kafka record."""


def predictions_of(
    visits: Visits,
    scores: Scores,
    in_sample: Array,
    model: str,
    timeout: int,
    holdout: Holdout = NO_HOLDOUT,
) -> list[Prediction]:
    spans, sessions = visits.spans, visits.sessions()
    users, held_out = _visitors(visits, holdout)
    return list(
        map(
            Prediction,
            ids_of(visits, sessions),
            sessions,
            _instants(spans["known"] + timeout),
            (spans["split"] - spans["start"]).tolist(),
            _rounded(scores.probability),
            scores.will_buy.tolist(),
            _baskets(visits, scores),
            _bought(visits),
            repeat(model),
            in_sample.tolist(),
            users,
            _carted(visits),
            (spans["delay"] > timeout).tolist(),
            held_out,
            _values(visits, scores),
            _where(spans["stop"] == spans["buys_start"], scores.return_probability, 7),
        )
    )


def ids_of(visits: Visits, sessions: list[str]) -> list[str]:
    firsts = visits.spans["first"].tolist()
    return [f"{session}@{first}" for session, first in zip(sessions, firsts, strict=True)]


def scores_of(
    visits: Visits, scores: Scores, model: str, holdout: Holdout = NO_HOLDOUT
) -> list[Score]:
    spans = visits.spans
    users, held_out = _visitors(visits, holdout)
    return list(
        map(
            Score,
            visits.sessions(),
            _instants(np.maximum(spans["now"], spans["last"])),
            (spans["split"] - spans["start"]).tolist(),
            _rounded(scores.probability),
            _baskets(visits, scores),
            _bought(visits),
            repeat(model),
            users,
            _carted(visits),
            held_out,
            _values(visits, scores),
            _where(np.ones(len(visits), bool), scores.percentile, 1),
        )
    )


def _visitors(visits: Visits, holdout: Holdout) -> tuple[list[str | None], list[bool | None]]:
    """Give each visit's user, and whether it is held out."""
    visitors, users = visitors_of(visits), np.full(len(visits), None)
    if (has_user := visitors["user_row"] >= 0).any():
        users[has_user] = visits.events[visitors["user_row"][has_user]].texts("user")
    if not holdout.share:
        return users.tolist(), [None] * len(visits)
    return users.tolist(), is_held_out(visitors["origin"], *holdout).tolist()


def _bought(visits: Visits) -> list[list[str] | None]:
    starts, stops = visits.spans["buys_start"], visits.spans["stop"]
    lists = _items(visits, np.arange(len(visits)).repeat(stops - starts), ranges(starts, stops))
    labelled = visits.spans["labelled"].tolist()
    return [lists.get(at, []) if each else None for at, each in enumerate(labelled)]


def _carted(visits: Visits) -> list[list[str] | None]:
    return list(map(_items(visits, *rows_in_cart(visits)).get, range(len(visits))))


def _items(visits: Visits, owners: Array, rows: Array) -> dict[int, list[str]]:
    """List the distinct items of some rows, by the visit that owns each."""
    lists: dict[int, list[str]] = {}
    texts = visits.events[rows].texts("item")
    for owner, item in dict.fromkeys(zip(owners.tolist(), texts, strict=True)):
        if len(held := lists.setdefault(owner, [])) < MAX_LISTED:
            held.append(item)
    return lists


def _values(visits: Visits, scores: Scores) -> Iterable[float | None]:
    if not scores.has_values:
        return repeat(None)
    values = values_of(visits, scores.bounds, scores.item_rows)
    return _where(values > 0, values, 2)


def _where(is_given: Array, numbers: Array | None, digits: int) -> Iterable[float | None]:
    if numbers is None or not is_given.any():
        return repeat(None)
    found = np.full(len(numbers), None)
    found[is_given] = numbers[is_given].astype(np.float64).round(digits)
    return list(found)


def _baskets(visits: Visits, scores: Scores) -> list[list[Item]]:
    names = visits.events[scores.item_rows].texts("item")
    items = list(map(Item, names, _rounded(scores.item_probability)))
    return [items[start:stop] for start, stop in pairwise(scores.bounds.tolist())]


def _rounded(probabilities: Array) -> list[float]:
    return probabilities.astype(np.float64).round(7).tolist()  # type: ignore[no-any-return]


def _instants(ms: Array) -> list[str]:
    return np.datetime_as_string(ms.astype("M8[ms]"), timezone="UTC").tolist()  # type: ignore[no-any-return]
