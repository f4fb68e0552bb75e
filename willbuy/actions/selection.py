"""The visitors whom a lift compares, each with their holdout mark when they were selected."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from willbuy.ingest.times import parse_times
from willbuy.schemas.messages import Score
from willbuy.schemas.times import format_minute

MEMBERS = pl.Schema(
    {"session": pl.String(), "user": pl.String(), "holdout": pl.Boolean(), "ts": pl.Int64()}
)


@dataclass(frozen=True, slots=True)
class Selection:
    description: str
    members: pl.DataFrame  # MEMBERS. Of a visitor's rows, the earliest counts.
    share: float  # how many of all visitors, selected or not, are marked as held out


class Crossings:
    """Gathers each session's first score that reaches a probability, from a time on."""

    def __init__(self, above: float, since: int) -> None:
        self._above, self._since = above, since
        self._found = [MEMBERS.to_frame()]
        self._visits = self._held_out = 0
        self.first_by_model: dict[str, int] = {}  # the time of each version's first crossing

    def add(self, scores: Sequence[Score]) -> None:
        marks = [each.holdout for each in scores if each.clicks == 1 and each.holdout is not None]
        self._visits, self._held_out = self._visits + len(marks), self._held_out + sum(marks)
        rows = [
            (each.session, each.user, each.holdout, each.ts, each.model)
            for each in scores
            if each.probability >= self._above
        ]
        found = pl.DataFrame(rows, {**MEMBERS, "ts": pl.String, "model": pl.String}, orient="row")
        found = found.with_columns(ts=parse_times(found["ts"], "auto"))
        found = found.filter(pl.col("ts") >= self._since).sort("ts", maintain_order=True)
        for model, first in found.group_by("model").agg(pl.col("ts").min()).iter_rows():
            self.first_by_model[model] = min(first, self.first_by_model.get(model, first))
        self._found.append(
            found.drop("model").unique(["session", "user"], keep="first", maintain_order=True)
        )

    def selection(self) -> Selection:
        return Selection(
            f"Visitors whose probability reached {self._above:g}, "
            f"from {format_minute(self._since)} UTC on",
            pl.concat(self._found),
            self._held_out / max(self._visits, 1),
        )
