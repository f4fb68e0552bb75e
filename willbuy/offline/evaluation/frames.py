"""Score a data frame of clicks from Python."""

import importlib
import io
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import polars as pl

from willbuy.ingest.files.reader import read_frame
from willbuy.offline.evaluation.predict import predict
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings, load_settings
from willbuy.storage.registry import Registry
from willbuy.storage.version import Version

COLUMNS = pl.Schema(
    {
        "id": pl.String(),
        "session": pl.String(),
        "ended_at": pl.Datetime("ms", "UTC"),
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


@dataclass(frozen=True, slots=True, repr=False)
class LoadedModel:
    """One version. It stays the same when another is promoted."""

    _settings: Settings
    _version: Version

    @classmethod
    def load(cls, version: str | None, given: Mapping[str, object]) -> Self:
        if unknown := given.keys() - Settings.__struct_fields__:
            raise WillbuyError(f"No setting is named {min(unknown)}. See `willbuy predict --help`.")
        paths = {name: str(each) for name, each in given.items() if isinstance(each, os.PathLike)}
        settings = load_settings(**{**given, **paths})
        return cls(settings, Registry(settings).load(version))

    @property
    def version(self) -> str:
        return self._version.name

    def __repr__(self) -> str:
        return f"<willbuy model {self.version}>"

    def predict(self, clicks: Any) -> Any:
        """Give a row for each visit, as `willbuy predict` would: pandas for pandas, else polars."""
        is_polars = isinstance(clicks, pl.DataFrame | pl.LazyFrame)
        if not (is_polars or (hasattr(clicks, "iloc") and hasattr(clicks, "columns"))):
            raise WillbuyError(f"Give a polars or pandas data frame, not {type(clicks).__name__}.")
        if not self._version.folder.exists():  # Its counts are read anew for each frame.
            raise WillbuyError(
                f"Model {self.version} has been deleted since it was loaded. Call willbuy.load() "
                "again, or keep more versions with --keep-versions."
            )
        log = read_frame(clicks, self._settings)
        if log.bad_rows:
            warnings.warn(log.report(), stacklevel=2)
        encode, frames = msgspec.json.Encoder().encode_lines, [COLUMNS.to_frame()]
        for batch in filter(None, predict(self._settings, self._version, log.chunks())):
            frames.append(pl.read_ndjson(io.BytesIO(encode(batch)), schema=COLUMNS))
        frame = pl.concat(frames).with_columns(pl.col("late").fill_null(False))
        if is_polars:
            return frame
        # polars' own conversion needs pyarrow.
        return importlib.import_module("pandas").DataFrame(frame.to_dict(as_series=False))
