"""The one reader of a shop's logs.

A file is split into cells of text (files, delimited, records, tables), the cells are checked and
made events (cells, times), and the events are put in time order (sorting).
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from willbuy.engine.sessions.events import Events
from willbuy.ingest.files.finding import find_logs, kind_by_name
from willbuy.ingest.files.formats import split_file
from willbuy.ingest.files.report import Report
from willbuy.ingest.files.sorting import TimeSort
from willbuy.ingest.files.tables import from_pandas, split_table, wanted_columns
from willbuy.ingest.mapping import Mapping
from willbuy.ingest.prefetch import prefetch
from willbuy.ingest.times import evident_date_order
from willbuy.ingest.validation import RawRows, ValidatedRows, check
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK, MAX_AHEAD
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant, wall_clock


class Log:
    """ValidatedRows events in time order. It can be read any number of times."""

    def __init__(self, events: TimeSort, report: Report) -> None:
        self._events, self._report = events, report
        self.size, self.bad_rows = report.kinds.total(), report.bad_rows
        self.first, self.last = report.first, report.last
        self.labelled = report.kinds[BUY] > 0

    def frames(self) -> Iterator[pl.DataFrame]:
        """Give TABLEs of some 250,000 rows."""
        for frame in prefetch(self._events):
            yield frame if self.labelled else frame.with_columns(labelled=False)

    def chunks(self, on_progress: Callable[[float], None] = lambda _: None) -> Iterator[Events]:
        """Give the same as events, and tell the share that has been used."""
        done = 0
        for frame in self.frames():
            yield Events.from_frame(frame)
            on_progress((done := done + len(frame)) / self.size)

    def report(self) -> str:
        """Say which columns were taken, what was found and what was left out."""
        return str(self._report)


def read_log(paths: Sequence[Path], settings: Settings) -> Log:
    """Read log files, or folders of them."""
    files, passed_over = find_logs(paths)
    reading = _Reading(settings, Report(passed_over))
    for file in files:
        unit = "row" if file.suffix in (".parquet", ".pq") else "line"
        blocks = prefetch(split_file(file, reading.mapping, settings.encoding))
        reading.add(str(file), unit, blocks, kind_by_name(file))
    return reading.finish(", ".join(map(str, paths)))


def read_frame(frame: Any, settings: Settings) -> Log:
    """Read a polars or pandas data frame. Its rows are clicks unless a column tells their type."""
    table = frame.lazy().collect() if hasattr(type(frame), "lazy") else from_pandas(frame)
    reading = _Reading(settings, Report([]))
    try:
        table = table[wanted_columns(table.schema, reading.mapping)]
        cells = split_table(table, 0, reading.mapping)
    except (WillbuyError, pl.exceptions.PolarsError) as error:
        raise WillbuyError(f"The data frame: {error}") from None
    reading.add("the data frame", "row", [cells], CLICK)
    return reading.finish("the data frame")


class _Reading:
    def __init__(self, settings: Settings, report: Report) -> None:
        self.mapping, self._carts = Mapping.of(settings), settings.carts
        self._report, self._events = report, TimeSort()
        self._horizon = wall_clock() + MAX_AHEAD

    def add(self, source: str, unit: str, blocks: Iterable[RawRows], kind: int | None) -> None:
        mapping, rows = self.mapping, 0
        for cells in blocks:
            rows += len(cells.rows) + len(cells.faults)
            if kind is None:
                kind = BUY if "quantity" in cells.taken and "type" not in cells.taken else CLICK
            checked = check(cells, mapping, kind)
            if any(cause == "ambiguous_date" for _, cause, _ in checked.faults):
                mapping = replace(mapping, date_order=evident_date_order(cells.rows["time"]))
                checked = check(cells, mapping, kind)
            if kind == CART and not self._carts:
                checked = _without_carts(checked)
            checked = self._without_future(checked)
            self._report.add(source, unit, cells, checked)
            self._report.refuse_bad_rows(more_to_come=True)
            self._events.add(checked.events.drop("record"))
        if not rows:
            self._report.notes.append(f"Mind: {source} has no rows.")

    def finish(self, sources: str) -> Log:
        self._report.refuse_bad_rows()
        log = Log(self._events, self._report)
        if not log.size:
            advice = "If its event types have other names, set --click-types and --buy-types."
            raise WillbuyError(
                f"There are no events in {sources}. {advice}\n{log.report()}".strip()
            )
        if not log.labelled:
            self._report.notes.append("There are no buys, so these clicks are unlabelled.")
        return log

    def _without_future(self, checked: ValidatedRows) -> ValidatedRows:
        future = checked.events["ts"] > self._horizon
        if not future.any():
            return checked
        faults = [
            (record, "future", f"{format_instant(ts)} is ahead of this machine's clock.")
            for record, ts in dict(checked.events.filter(future)["record", "ts"].rows()).items()
        ]
        return ValidatedRows(
            checked.events.filter(~future), checked.faults + faults, checked.ignored
        )


def _without_carts(checked: ValidatedRows) -> ValidatedRows:
    """The mapping ignores carts by their type. These are carts by their file's name."""
    is_cart = checked.events["kind"] == CART
    ignored = Counter(checked.ignored) + Counter(cart=int(is_cart.sum()))
    return ValidatedRows(checked.events.filter(~is_cart), checked.faults, ignored)
