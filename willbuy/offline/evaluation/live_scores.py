"""Compare a file of live scores with what was bought, by click number."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.duplicates import held_by
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.visits import Visits, cut
from willbuy.ingest.times import parse_times
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.storage.registry import Registry

_SCORES = pl.Schema(
    {
        "session": pl.String(),
        "ts": pl.String(),
        "clicks": pl.Int64(),
        "probability": pl.Float64(),
        "bought": pl.List(pl.String),
        "model": pl.String(),
    }
)


class ClickFigures(msgspec.Struct):
    scores: int
    buyers: int  # the scores whose visit went on to buy
    auc: float
    average_precision: float
    buyers_in_top_tenth: float
    predicted: float  # the mean probability
    actual: float


class LiveFigures(msgspec.Struct):
    """Figures of the scores at product views and carts, before the visit's first order."""

    by_click: dict[str, ClickFigures]  # "1", "2" and so on, and "all"


def holds_scores(path: Path) -> bool:
    """Tell score messages from predictions and submissions, by the first line."""
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        first = msgspec.json.decode(
            file.readline(2**20).decode("utf-8-sig"), type=dict[str, object]
        )
        return "ts" in first and "probability" in first and "ended_at" not in first
    return False


def read_scores(path: Path, settings: Settings, say: Callable[[str], None]) -> pl.DataFrame:
    """Give the first score after each click, with its visit's `first`, `end` and `in_sample`."""
    advice = "Give a file from `willbuy predict --scores` or `willbuy tail scores`."
    try:
        scores = pl.read_ndjson(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), schema=_SCORES)
    except pl.exceptions.PolarsError as error:
        raise WillbuyError(f"{path} does not hold scores: {error}. {advice}") from None
    scores = scores.with_columns(ts=parse_times(scores["ts"], "auto"))
    is_bad = pl.any_horizontal(
        pl.exclude("bought").is_null(), ~pl.col("probability").is_between(0, 1)
    )
    if len(bad := scores.select(is_bad).to_series().arg_true()):
        raise WillbuyError(f"{path}: message {bad[0] + 1} is not a score. {advice}")

    ts, clicks, timeout = pl.col("ts"), pl.col("clicks"), settings.timeout_ms
    is_click = ((clicks.diff() != 0) | (ts.diff() >= timeout)).over("session").fill_null(True)
    scores = scores.sort("ts", "clicks", maintain_order=True).filter(is_click)
    visits = cut(Events.from_frame(scores.select("session", "ts")), timeout).visits
    spans = pl.DataFrame(
        {
            "session": visits.sessions(),
            "first": visits.spans["first"].copy(),
            "end": visits.spans["last"] + timeout,
            "in_sample": _trained_on(visits, scores["model"].unique().to_list(), settings, say),
        }
    )
    return scores.join_asof(
        spans.sort("first"), left_on="ts", right_on="first", by="session", check_sortedness=False
    )


def live_figures(clicks: Array, probability: Array, bought: Array) -> LiveFigures:
    """Leave out the click numbers that lack buyers, or others."""
    from willbuy.offline.training.quality import (  # It is slow to load.
        CLICK_NUMBERS,
        ScoredExamples,
    )

    nothing, found = np.zeros(len(clicks), bool), {}
    scored = ScoredExamples(
        probability.clip(1e-9, 1 - 1e-9), nothing, nothing, bought, np.ones(len(clicks))
    )
    parts = {str(number): scored[clicks == number] for number in CLICK_NUMBERS} | {"all": scored}
    for name, part in parts.items():
        if each := part.quality():
            ranking = each.auc, each.average_precision, each.buyers_in_top_tenth
            rates = float(part.probability.mean()), part.buy_rate
            found[name] = ClickFigures(each.visits, each.buyers, *ranking, *rates)
    return LiveFigures(found)


def _trained_on(
    visits: Visits, versions: list[str], settings: Settings, say: Callable[[str], None]
) -> Array:
    """A score has no `in_sample`, so ask its version in the home."""
    registry, lasts, marks = Registry(settings), visits.spans["last"], np.zeros(len(visits), bool)
    for name in versions:
        try:
            version = registry.load(name)
        except WillbuyError:
            say(f"{name} cannot be loaded from the home, so visits that it trained on stay in.")
            continue
        since, until = version.manifest.trained
        if (is_then := (since <= lasts) & (lasts < until)).any():
            marks[is_then] |= held_by(version.past(settings), visits[is_then])
    return marks
