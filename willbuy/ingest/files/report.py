"""How a log was read."""

from collections import Counter
from pathlib import Path

import polars as pl

from willbuy.ingest.validation import RawRows, ValidatedRows
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.times import MAX_TIME, MIN_TIME, format_instant

MAX_BAD = 0.01
_SHOWN = 3


class Report:
    """Counts what is read, and stops a run with too many bad rows."""

    def __init__(self, passed_over: list[Path]) -> None:
        self.first, self.last = MAX_TIME, MIN_TIME
        self.kinds = Counter[int]()
        self.notes = [f"Passed over {_some(passed_over)}."] if passed_over else []
        self._sources: dict[str, dict[str, None]] = {}  # by the columns taken
        self._sessions = pl.Series(dtype=pl.UInt64)
        self._ignored, self._bad = Counter[str](), Counter[str]()
        self._examples: dict[str, list[str]] = {}
        self._good = 0

    def add(self, source: str, unit: str, cells: RawRows, checked: ValidatedRows) -> None:
        columns = ", ".join(f"{role} = {name}" for role, name in cells.taken.items())
        self.notes += [note for note in cells.notes if note not in self.notes]
        self._sources.setdefault(columns, {})[source] = None
        self._ignored.update(checked.ignored)
        for record, cause, detail in checked.faults:
            self._bad[cause] += 1
            if self._bad[cause] <= _SHOWN:
                self._examples.setdefault(cause, []).append(f"{source}, {unit} {record}: {detail}")
        if len(events := checked.events):
            times = events["ts"].to_numpy()
            self.first = min(self.first, int(times.min()))
            self.last = max(self.last, int(times.max()))
            self.kinds.update(dict(events["kind"].value_counts().rows()))
            self._sessions.append(events["session"].hash().unique())
            self._good += events["record"].n_unique()

    @property
    def bad_rows(self) -> int:
        return self._bad.total()

    def refuse_bad_rows(self, more_to_come: bool = False) -> None:
        """Stop at over MAX_BAD, or early where the rest could hardly make up for them."""
        bad = self.bad_rows
        rows = bad + self._good + self._ignored.total()
        if bad > MAX_BAD * (max(rows, 100_000_000) if more_to_come else rows):
            summary = f"{bad:,} of {rows:,} rows are bad, which is over {MAX_BAD:.0%}."
            raise WillbuyError("\n".join([summary, *self._left_out(), *self._read()]))

    def __str__(self) -> str:
        lines = self._read()
        if self.kinds:
            carts = f"{self.kinds[CART]:,} carts, " if self.kinds[CART] else ""
            lines.append(
                f"{self.kinds[CLICK]:,} clicks, {carts}{self.kinds[BUY]:,} buys, "
                f"{self._sessions.n_unique():,} sessions, "
                f"from {format_instant(self.first)} to {format_instant(self.last)}."
            )
        if self._ignored:
            types = sorted(self._ignored.items(), key=lambda pair: (-pair[1], pair[0]))
            counts = _some([f"{name!r} {count:,}" for name, count in types], 8)
            lines.append(f"Ignored {self._ignored.total():,} rows of other types: {counts}.")
        return "\n".join([*lines, *self._left_out(), *self.notes])

    def _read(self) -> list[str]:
        return [f"Read {_some(list(files))}: {taken}." for taken, files in self._sources.items()]

    def _left_out(self) -> list[str]:
        lines = []
        for cause, count in self._bad.most_common():
            lines.append(f"Left out {count:,} for {cause}:")
            lines += [f"  {example}" for example in self._examples[cause]]
        return lines


def _some(names: list[str] | list[Path], most: int = _SHOWN) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest
