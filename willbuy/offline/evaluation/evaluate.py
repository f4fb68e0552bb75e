"""Compare a file of predictions, or of live scores, with what was bought."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.labels import owners
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.engine.sessions.visits import cut
from willbuy.ingest.files.reader import Log, read_log
from willbuy.offline.evaluation.figures import Figures, figures
from willbuy.offline.evaluation.live_scores import (
    LiveFigures,
    live_figures,
    read_scores,
)
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY
from willbuy.schemas.settings import Settings
from willbuy.storage.predictions import holds_baskets, read_baskets, read_predictions


def evaluate(
    predictions: Path,
    truth: list[Path] | Log,
    settings: Settings,
    sessions: int | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Figures:
    """Judge prediction messages or a submission, by a log with buys or by a solution file."""
    if not predictions.is_file():
        raise WillbuyError(f"{predictions} is not a file. Write one with `willbuy predict`.")
    if predictions.suffix.lower() == ".dat" or holds_baskets(predictions):
        if not sessions:
            raise WillbuyError(
                f"{predictions} lists only likely buyers. Give the number of all sessions "
                "with --sessions."
            )
        rows = read_baskets(predictions).with_columns(will_buy=True)
        bought = _by_session(_read_truth(truth, settings, say), settings)
        rows = rows.join(bought, "session", "full", coalesce=True, maintain_order="left_right")
        if len(rows) > sessions:
            raise WillbuyError(f"--sessions is {sessions:,}, but the files name {len(rows):,}.")
        return _figures(rows, sessions)

    rows = read_predictions(predictions).drop("bought")  # It lacks the late buys.
    if sessions:
        say("--sessions is not used: the scored visits are counted.")
    if not len(rows):
        raise WillbuyError(f"{predictions} holds no predictions.")
    _check_in_sample(rows, predictions, say)
    answers = _read_truth(truth, settings, say)
    if isinstance(answers, Log):
        rows = _with_buys_by_visit(rows, answers, settings).filter(~pl.col("in_sample"))
    else:
        rows = (
            rows.filter(~pl.col("in_sample"))
            .group_by("session", maintain_order=True)
            .agg(
                pl.col("will_buy").any(),
                pl.col("probability").max(),
                pl.col("items").explode().drop_nulls().unique(),
            )
        )
        rows = rows.join(_by_session(answers, settings), "session", "left", maintain_order="left")
    if rows["bought"].is_null().all():
        say("None of the scored visits bought. Is the truth from the same shop and period?")
    say(
        "These are figures of finished visits, which checkout steps and clicks after the purchase "
        "inflate. Judge live scores too: `willbuy predict --scores`."
    )
    return _figures(rows)


def evaluate_scores(
    path: Path,
    truth: list[Path] | Log,
    settings: Settings,
    say: Callable[[str], None] = lambda _: None,
) -> LiveFigures:
    """Judge live scores by a log with buys."""
    scores = read_scores(path, settings, say)
    visits = scores.select("session", "first", "end", "in_sample").unique()
    _check_in_sample(visits, path, say)
    if not isinstance(log := _read_truth(truth, settings, say), Log):
        raise WillbuyError("Live scores are judged by a log with buys: a solution has no times.")
    visits = _with_buys_by_visit(visits, log, settings)
    buyers = visits.select("session", "first", buys=pl.col("bought").is_not_null())
    has_ordered = pl.col("bought").list.len().fill_null(0) > 0
    scores = scores.filter(~has_ordered, ~pl.col("in_sample")).join(buyers, ["session", "first"])
    found = live_figures(*(scores[name].to_numpy() for name in ("clicks", "probability", "buys")))
    if not found.by_click:
        raise WillbuyError(
            "All of the scored visits bought, or none. Is the truth from the same shop and period?"
        )
    return found


def _check_in_sample(visits: pl.DataFrame, path: Path, say: Callable[[str], None]) -> None:
    if visits["in_sample"].all():
        raise WillbuyError(
            f"The model was trained on all {len(visits):,} visits in {path}, so they cannot "
            "judge it. Train with `retrain --until T`, then `predict --from T`."
        )
    if trained_on := visits["in_sample"].sum():
        say(f"Left out {trained_on:,} visits that the model was trained on (in_sample).")


def _read_truth(
    paths: list[Path] | Log, settings: Settings, say: Callable[[str], None]
) -> Log | pl.DataFrame:
    if isinstance(paths, list) and len(paths) == 1 and holds_baskets(paths[0]):
        return read_baskets(paths[0])
    log = paths if isinstance(paths, Log) else read_log(paths, settings)
    if not log.labelled:
        raise WillbuyError(f"The truth holds no buys. Give the buys too.\n{log.report()}")
    say(log.report())
    return log


def _by_session(truth: Log | pl.DataFrame, settings: Settings) -> pl.DataFrame:
    if isinstance(truth, Log):
        return _buys(truth, settings).group_by("session").agg(bought=pl.col("item").unique())
    return truth.rename({"items": "bought"})


def _buys(log: Log, settings: Settings) -> pl.DataFrame:
    buys = pl.concat(frame.filter(kind=BUY) for frame in log.frames())
    if (buys["session"] == "").any():  # Some have a user alone, and the engine finds their session.
        steps = finish_all(log.chunks(), Sessions(settings.timeout_ms))
        found = [Events.concat([step.visits.buys(), step.loose_buys]) for step in steps]
        buys = Events.concat(found).to_frame().filter(pl.col("session") != "")
    return buys


def _with_buys_by_visit(rows: pl.DataFrame, log: Log, settings: Settings) -> pl.DataFrame:
    rows = rows.with_columns(last=pl.col("end") - settings.timeout_ms)
    if (rows["last"] < rows["first"]).any():
        raise WillbuyError(
            f"The predictions were made with a timeout under {settings.timeout}. Set --timeout."
        )
    buys = _buys(log, settings)
    is_buyer = pl.col("session").is_in(buys["session"].unique().implode())
    events = pl.concat(frame.filter(is_buyer) for frame in log.frames())
    # A buy in a visit that was not scored must not label the scored visit before it.
    visits = cut(Events.from_frame(events), settings.timeout_ms).visits
    times = {name: visits.spans[name].copy() for name in ("first", "last")}
    logged = pl.DataFrame({"session": pl.Series(visits.sessions(), dtype=pl.String), **times})
    scored = rows.select(logged.columns)
    before = owners(_keyed(scored), _keyed(logged.select("session", ts="first")))
    unscored = logged.filter((before < 0) | (times["first"] > scored["last"].to_numpy()[before]))

    visit = owners(_keyed(pl.concat([scored, unscored])), _keyed(buys.select("session", "ts")))
    bought = buys.group_by(visit=pl.Series(visit)).agg(bought=pl.col("item").unique())
    rows = rows.with_columns(visit=pl.int_range(len(rows)))
    return rows.join(bought, "visit", "left", maintain_order="left")


def _keyed(rows: pl.DataFrame) -> Array:
    keys = pl.col("session").hash().reinterpret(signed=True)
    return np.asarray(rows.with_columns(keys).to_numpy(structured=True))


def _figures(rows: pl.DataFrame, sessions: int | None = None) -> Figures:
    items, bought = pl.col("items"), pl.col("bought")
    jaccard = (
        items.list.set_intersection(bought).list.len() / items.list.set_union(bought).list.len()
    )
    return figures(
        rows["will_buy"].fill_null(False).to_numpy(),
        rows["bought"].is_not_null().to_numpy(),
        rows.select(jaccard.fill_nan(0).fill_null(0)).to_series().to_numpy(),
        rows["probability"].to_numpy() if "probability" in rows else None,
        sessions,
    )
