"""Turn scored visits into the messages that the worker publishes and `predict` writes."""

from itertools import pairwise, repeat

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.engine.models.model import Scores
from willbuy.engine.sessions.visits import Visits, ranges
from willbuy.schemas.events import BUY, CART
from willbuy.schemas.messages import Item, Prediction, Score

MAX_LISTED = 200
"""Items in `bought`, and in `carted`. A bot's message must still fit in a Kafka record."""


def predictions_of(
    visits: Visits, scores: Scores, in_sample: Array, model: str, timeout: int
) -> list[Prediction]:
    spans, sessions = visits.spans, visits.sessions()
    bought, users, carted = _facts(visits)
    return list(
        map(
            Prediction,
            [f"{each}@{at}" for each, at in zip(sessions, spans["first"].tolist(), strict=True)],
            sessions,
            _instants(spans["known"] + timeout),
            (spans["split"] - spans["start"]).tolist(),
            _rounded(scores.probability),
            scores.will_buy.tolist(),
            _baskets(visits, scores),
            bought,
            repeat(model),
            in_sample.tolist(),
            users,
            carted,
            (spans["delay"] > timeout).tolist(),
        )
    )


def scores_of(visits: Visits, scores: Scores, model: str) -> list[Score]:
    spans = visits.spans
    bought, users, carted = _facts(visits)
    return list(
        map(
            Score,
            visits.sessions(),
            _instants(spans["last"]),
            (spans["split"] - spans["start"]).tolist(),
            _rounded(scores.probability),
            _baskets(visits, scores),
            bought,
            repeat(model),
            users,
            carted,
        )
    )


def _facts(
    visits: Visits,
) -> tuple[list[list[str] | None], list[str | None], list[list[str] | None]]:
    """Give what each visit bought, its latest user, and what it put in the cart."""
    spans = visits.spans
    rows = ranges(spans["start"], spans["stop"])
    owners = np.repeat(np.arange(len(spans)), spans["stop"] - spans["start"])
    kinds, has_user = visits.events.rows["kind"][rows], visits.events.rows["user"][rows] != 0

    def items(kind: int, found: list[list[str] | None]) -> list[list[str] | None]:
        texts = visits.events[rows[kinds == kind]].texts("item")
        # A dict drops repeats and keeps the order.
        for owner, item in dict.fromkeys(zip(owners[kinds == kind].tolist(), texts, strict=True)):
            if (held := found[owner]) is not None:
                if len(held) < MAX_LISTED:
                    held.append(item)
            elif kind == CART:
                found[owner] = [item]
        return found

    latest = np.flatnonzero(has_user)[np.diff(owners[has_user], append=-1) != 0]
    users = np.full(len(spans), None)
    users[owners[latest]] = visits.events[rows[latest]].texts("user")
    bought = items(BUY, [[] if labelled else None for labelled in spans["labelled"].tolist()])
    return bought, users.tolist(), items(CART, [None] * len(spans))


def _baskets(visits: Visits, scores: Scores) -> list[list[Item]]:
    names = visits.events[scores.item_rows].texts("item")
    items = list(map(Item, names, _rounded(scores.item_probability)))
    return [items[start:stop] for start, stop in pairwise(scores.bounds.tolist())]


def _rounded(probabilities: Array) -> list[float]:
    return probabilities.astype(np.float64).round(7).tolist()  # type: ignore[no-any-return]


def _instants(ms: Array) -> list[str]:
    return np.datetime_as_string(ms.astype("M8[ms]"), timezone="UTC").tolist()  # type: ignore[no-any-return]
