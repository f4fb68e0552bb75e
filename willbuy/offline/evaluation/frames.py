"""Train, score and evaluate from Python, on data frames."""

import importlib
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from willbuy.engine.features.columns import VISIT_FEATURES, names
from willbuy.engine.messages import ids_of
from willbuy.engine.sessions.events import Events
from willbuy.ingest.files.reader import Log, read_frame, read_log
from willbuy.offline.evaluation import predict as batch
from willbuy.offline.evaluation.evaluate import evaluate, evaluate_scores
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Explained, Score
from willbuy.schemas.settings import Settings, load_settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME, parse_instant
from willbuy.storage.registry import Registry
from willbuy.storage.version import Version

_TIME = pl.Datetime("ms", "UTC")
COLUMNS = pl.Schema(
    {
        "id": pl.String(),
        "session": pl.String(),
        "ended_at": _TIME,
        "clicks": pl.Int64(),
        "probability": pl.Float64(),
        "will_buy": pl.Boolean(),
        "items": pl.List(pl.Struct({"item": pl.String, "probability": pl.Float64})),
        "bought": pl.List(pl.String),
        "model": pl.String(),
        "in_sample": pl.Boolean(),
        "user": pl.String(),
        "carted": pl.List(pl.String),
        "late": pl.Boolean(),
        "holdout": pl.Boolean(),
        "value": pl.Float64(),
        "return_probability": pl.Float64(),
    }
)
_OF_SCORES = {"ts": _TIME, "percentile": pl.Float64()}
SCORE_COLUMNS = pl.Schema(
    {name: {**COLUMNS, **_OF_SCORES}[name] for name in Score.__struct_fields__}
)


@dataclass(frozen=True, slots=True, repr=False)
class LoadedModel:
    """One version. It stays the same when another is promoted.

    Its methods take a polars or pandas frame of events, or a path to logs. They give pandas for
    pandas, and else polars. `since` is a time, as for `predict --from`.
    """

    _settings: Settings
    _version: Version

    @classmethod
    def load(cls, version: str | None, given: Mapping[str, object]) -> Self:
        settings = _settings_of(given)
        return cls(settings, Registry(settings).load(version))

    @classmethod
    def train(
        cls, events: Any, until: str | None, recipe: str, seed: int, given: Mapping[str, object]
    ) -> Self:
        from willbuy.offline.retraining.retrain import retrain  # Scoring needs no XGBoost.

        settings = _settings_of(given)
        data = [Path(events)] if isinstance(events, str | os.PathLike) else _read(events, settings)
        made = retrain(settings, data, recipe, _instant(until, MAX_TIME), seed=seed)
        if not made.promoted:
            warnings.warn(f"{made.version} does not serve. {made.result().why}", stacklevel=3)
        return cls(settings, Registry(settings).load(made.version))

    @property
    def version(self) -> str:
        return self._version.name

    def __repr__(self) -> str:
        return f"<willbuy model {self.version}>"

    def predict(self, clicks: Any, since: str | None = None) -> Any:
        """Give a row for each visit, as `willbuy predict` would."""
        frame = _frame_of(batch.predict(*self._job(self._read(clicks), since)), COLUMNS)
        return _like(clicks, frame.with_columns(pl.col("late").fill_null(False)))

    def scores(self, events: Any, since: str | None = None) -> Any:
        """Give a row for each live score, as `willbuy predict --scores` would."""
        scores = batch.predict_scores(*self._job(self._read(events), since))
        return _like(events, _frame_of(scores, SCORE_COLUMNS))

    def score_open(self, events: Any) -> Any:
        """Give the latest score, with its reasons, of each visit that is open at the last event."""
        log, version, latest = self._read(events), self._version, {}
        oldest = log.last - self._settings.timeout_ms
        for visits, features in batch.live_features(*self._job(log, None)):
            is_open = visits.spans["last"] >= oldest
            visits, features = visits[is_open], features[is_open]
            scores = version.scores(visits, version.model.score_open(features))
            for score, reasons in zip(scores, version.model.reasons(features), strict=True):
                latest[score.session] = Explained(*msgspec.structs.astuple(score), reasons=reasons)
        columns = pl.Schema({**SCORE_COLUMNS, "reasons": pl.List(pl.String)})
        return _like(events, _frame_of([list(latest.values())], columns))

    def features(self, events: Any, since: str | None = None, *, live: bool = False) -> Any:
        """Give the features of each finished visit or, if `live`, of each live score."""
        describe = batch.live_features if live else batch.finished_features
        keys = {"id": pl.String(), "session": pl.String(), "ts": _TIME}
        columns = dict.fromkeys(names(VISIT_FEATURES), pl.Float32())
        frames = [pl.DataFrame(schema={**keys, **columns})]
        for visits, features in describe(*self._job(self._read(events), since)):
            spans, sessions = visits.spans, visits.sessions()
            values = [ids_of(visits, sessions), sessions, np.maximum(spans["now"], spans["last"])]
            own = pl.DataFrame(values, keys, orient="col")
            frames.append(own.hstack(pl.DataFrame(features.visits, columns, orient="row")))
        return _like(events, pl.concat(frames))

    def evaluate(self, events: Any, since: str | None = None) -> dict[str, Any]:
        """Judge the model on events with buys: "live" scores by click, and "finished" visits."""
        log = self._read(events)
        with tempfile.TemporaryDirectory() as folder:
            scores, predictions = Path(folder, "scores.jsonl"), Path(folder, "predictions.jsonl")
            batch.write_predictions(predictions, batch.predict(*self._job(log, since)))
            finished = msgspec.to_builtins(evaluate(predictions, log, self._settings))
            batch.write_scores(scores, batch.predict_scores(*self._job(log, since)))
            live = msgspec.to_builtins(evaluate_scores(scores, log, self._settings))
        return {"live": live["by_click"], "finished": finished}

    def _read(self, events: Any) -> Log:
        if not self._version.folder.exists():  # Its counts are read anew for each frame.
            raise WillbuyError(
                f"Model {self.version} has been deleted since it was loaded. Call willbuy.load() "
                "again, or keep more versions with --keep-versions."
            )
        return _read(events, self._settings)

    def _job(self, log: Log, since: str | None) -> tuple[Settings, Version, Iterable[Events], int]:
        return self._settings, self._version, log.chunks(), _instant(since, MIN_TIME)


def _settings_of(given: Mapping[str, object]) -> Settings:
    if unknown := given.keys() - Settings.__struct_fields__:
        raise WillbuyError(f"No setting is named {min(unknown)}. See `willbuy predict --help`.")
    paths = {name: str(each) for name, each in given.items() if isinstance(each, os.PathLike)}
    return load_settings(**{**given, **paths})


def _instant(time: object, default: int) -> int:
    return default if time is None else parse_instant(str(time))


def _is_pandas(events: Any) -> bool:
    return hasattr(events, "iloc") and hasattr(events, "columns")


def _read(events: Any, settings: Settings) -> Log:
    if isinstance(events, str | os.PathLike):
        log = read_log([Path(events)], settings)
    elif isinstance(events, pl.DataFrame | pl.LazyFrame) or _is_pandas(events):
        log = read_frame(events, settings)
    else:
        raise WillbuyError(
            f"Give a path, or a polars or pandas data frame, not {type(events).__name__}."
        )
    if log.bad_rows:
        warnings.warn(log.report(), stacklevel=4)
    return log


def _frame_of(batches: Iterable[Sequence[msgspec.Struct]], columns: pl.Schema) -> pl.DataFrame:
    times = [name for name, kind in columns.items() if kind == _TIME]
    as_text = pl.Schema({**columns, **dict.fromkeys(times, pl.String())})
    frames = (pl.DataFrame(msgspec.to_builtins(each), as_text) for each in filter(None, batches))
    parsed = pl.col(times).str.to_datetime(time_unit="ms", time_zone="UTC")
    return pl.concat([as_text.to_frame(), *frames]).with_columns(parsed)


def _like(events: Any, frame: pl.DataFrame) -> Any:
    if not _is_pandas(events):
        return frame
    # polars' own conversion needs pyarrow.
    return importlib.import_module("pandas").DataFrame(frame.to_dict(as_series=False))
