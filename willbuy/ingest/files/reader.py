"""The one reader of a shop's files and data frames.

A file is split into cells (formats.py), the cells are validated and made events (validation.py),
the events are checked as a whole (checks.py) and put in time order (sorting.py).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from willbuy.engine.sessions.events import Events
from willbuy.ingest import checks
from willbuy.ingest.advice import needs_fields, needs_tracker
from willbuy.ingest.cells import ABSENT, NOT_A_NUMBER, TEXT, RawRows
from willbuy.ingest.files.finding import LogFile, find_files
from willbuy.ingest.files.formats import Block, split_file, split_frame
from willbuy.ingest.files.sorting import TimeSort
from willbuy.ingest.files.tables import from_pandas
from willbuy.ingest.mapping import (
    COLUMN_OF,
    ITEM,
    LABELS,
    SESSION,
    TIME,
    TYPE,
    USER,
    Mapping,
)
from willbuy.ingest.prefetch import prefetch
from willbuy.ingest.report import Report, some
from willbuy.ingest.times import evident_date_order
from willbuy.ingest.validation import NO_ITEM, NO_TYPE, Source, Validator
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.settings import Settings

_IS_DATE_MARK = np.isin(np.arange(256), list(b"-./"))


class Log:
    """A shop's events in time order. It can be read any number of times."""

    def __init__(self, events: TimeSort, report: Report) -> None:
        self._events, self.details = events, report
        profile = report.profile
        self.size = profile.size
        # The rows that were meant as events, and gave none.
        self.bad_rows = report.bad.total() + report.incomplete.total() + report.ignored[NO_TYPE]
        self.first, self.last = profile.first, profile.last
        self.labelled = profile.kinds[BUY] > 0
        self.findings = checks.find_problems(report)
        self._text = "\n".join([str(report), *(f"Mind: {each.text}" for each in self.findings)])
        self._links_users = profile.links_users

    def frames(self) -> Iterator[pl.DataFrame]:
        """Give TABLEs of some 250,000 rows."""
        return map(Events.to_frame, self.chunks())

    def chunks(self, on_progress: Callable[[float], None] = lambda _: None) -> Iterator[Events]:
        """Give the same as events, and tell the share that has been used."""
        done = 0
        for events in prefetch(map(self._completed, self._events)):
            yield events
            on_progress((done := done + len(events)) / self.size)

    def _completed(self, events: Events) -> Events:
        """Apply what could be known only once everything was read."""
        if not self._links_users and not events.rows["session"].all():
            # No event ties a user to a session, so a buy's user can only be its session id.
            session = pl.when(pl.col("session") == "").then("user").otherwise("session")
            events = Events.from_frame(events.to_frame().with_columns(session=session))
        rows = events.rows
        rows["labelled"] &= self.labelled
        strays = rows[rows["ts"].searchsorted(self.last, "right") :]  # See Profile.last.
        strays["misdated"], strays["ts"], strays["known"] = strays["ts"], self.last, self.last
        return events

    def report(self) -> str:
        """Say which columns were taken, what was found or left out, and what looks wrong."""
        return self._text

    def refuse_if_worthless(self) -> None:
        settings = self.details.mapping.settings
        stops = [each for each in self.findings if each.stops(settings.checks)]
        if stops:
            lines = [each.text for each in stops] + [str(self.details)]
            if not any(each.level == checks.Level.UNREADABLE for each in stops):
                lines.append(
                    "`willbuy check` tells more. If this is as it should be, set --no-checks."
                )
            raise WillbuyError("\n".join(lines).strip())


def read_log(paths: Sequence[Path], settings: Settings) -> Log:
    """Read files, or folders of them, and refuse those that would give a worthless result."""
    log = read_unchecked(paths, settings)
    log.refuse_if_worthless()
    return log


def read_unchecked(paths: Sequence[Path], settings: Settings) -> Log:
    reading = Reading(settings)
    files, doubtful, passed_over = find_files(
        paths, reading.mapping, Path(settings.home).expanduser().resolve()
    )
    if unread := [file.path for file in doubtful if _may_hold_events(file, reading.mapping)]:
        raise WillbuyError(
            f"{some(unread)} may hold events too, but the name does not tell of which kind. Name "
            "all the files to read, or move away those that are not to be read."
        )
    if passed_over := sorted(passed_over + [file.path for file in doubtful]):
        reading.report.note(f"Passed over {some(passed_over, 50)}.")
    for file in files:
        unit = "row" if file.path.suffix in (".parquet", ".pq") else "line"
        reading.add(str(file.path), unit, prefetch(split_file(file, reading.mapping)), file.kind)
    return reading.finish()


def read_frame(frame: Any, settings: Settings) -> Log:
    """Read a polars or pandas data frame. Its rows are clicks unless a column tells their type."""
    table = frame.lazy().collect() if hasattr(type(frame), "lazy") else from_pandas(frame)
    reading = Reading(settings)
    try:
        reading.add(
            "the data frame", "row", split_frame(table.lazy(), reading.mapping, {}, 0), CLICK
        )
    except pl.exceptions.PolarsError as error:
        raise WillbuyError(f"the data frame: {error}") from None
    log = reading.finish()
    log.refuse_if_worthless()
    return log


class Reading:
    """Gathers the events of several inputs, and the report on them."""

    def __init__(self, settings: Settings) -> None:
        self.mapping = Mapping(settings)
        self.report, self._events = Report(self.mapping), TimeSort()
        self._validator = Validator(self.mapping)

    def add(self, name: str, unit: str, blocks: Iterable[Block], kind: int | None) -> None:
        report, mapping = self.report, self.mapping
        date_order: str = mapping.settings.date_order
        present = np.zeros(len(LABELS), bool)  # the fields that the file has shown so far
        has_types = kind is None and bool(mapping.tracker)
        for block in blocks:
            rows = block.rows
            _refuse_other_tracker(name, block, mapping)
            report.fields |= dict.fromkeys(block.names[:100] if len(report.fields) < 100 else ())
            forms = rows.best_forms()[1]
            present |= forms != ABSENT
            has_types |= bool(forms[TYPE] >= TEXT)
            if len(rows.cells) and not mapping.tracker:
                missing = [SESSION] * (not (present[SESSION] or present[USER]))
                if missing := missing + [TIME] * (not present[TIME]):
                    raise needs_fields(
                        name, missing + [ITEM] * (not present[ITEM]), block.names, report
                    )
            if kind is None and len(rows.cells):
                kind = BUY if present[COLUMN_OF["quantity"]] and not has_types else CLICK
            if not has_types:  # A column with no values is as good as none.
                rows.cells["form"][:, TYPE] *= forms[TYPE] > NOT_A_NUMBER
            named = bool(mapping.tracker or mapping.given("session_field"))
            source = Source(kind or CLICK, has_types, bool(present[SESSION]) or named)
            if date_order == "auto":
                date_order = _date_order_of(rows)
            itemless = report.ignored[NO_ITEM]
            self.add_rows(name, unit, source, rows, date_order)
            if report.ignored[NO_ITEM] > itemless and not (present[ITEM] or mapping.tracker):
                raise needs_fields(name, [ITEM], block.names, report)
            for note in block.notes:
                report.note(note)
        if not present.any():
            report.note(f"Mind: {name} has no rows.")

    def add_rows(
        self, name: str, unit: str, source: Source, rows: RawRows, date_order: str
    ) -> Events:
        valid = self._validator.validate(rows, source, date_order)
        self.report.add(name, unit, source, rows, valid)
        checks.refuse_hopeless(self.report)
        self._events.add(valid.events)
        return valid.events

    def finish(self) -> Log:
        if self.report.profile.size and not self.report.profile.kinds[BUY]:
            self.report.note("There are no buys, so these clicks are unlabelled.")
        return Log(self._events, self.report)


def _date_order_of(rows: RawRows) -> str:
    """Tell day from month, if this block has times that need it and shows which is which."""
    cells = rows.cells[:, TIME]
    if not len(rows.text):
        return "auto"
    second, third = (rows.text.take(cells["start"] + at, mode="clip") for at in (1, 2))
    places = np.flatnonzero(
        (cells["form"] == TEXT) & (_IS_DATE_MARK[second] | _IS_DATE_MARK[third])
    )
    if not len(places):
        return "auto"
    return evident_date_order(pl.Series([rows.text_of(row, TIME) for row in places.tolist()]))


def _refuse_other_tracker(name: str, block: Block, mapping: Mapping) -> None:
    """The usual names would read a tracker's export in part, and not always rightly."""
    of_columns = sum({mapping.node(path.partition(".")[0]).marks for path in block.names})
    if tracker := mapping.tracker_of(np.append(block.rows.marks, of_columns)):
        raise needs_tracker(name, tracker)


def _may_hold_events(file: LogFile, mapping: Mapping) -> bool:
    """Tell a table of events from one of products or customers, by having a visitor and a time."""
    try:
        for block in islice(split_file(file, mapping), 1):
            has = block.rows.best_forms()[1] != ABSENT
            return bool(has[TIME] and (has[SESSION] or (has[USER] and (has[ITEM] or has[TYPE]))))
    except WillbuyError:  # A JSON object over several lines is a configuration or a schema.
        with file.path.open("rb") as raw:
            return raw.read(1) != b"{"
    return False
