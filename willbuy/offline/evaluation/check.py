"""`willbuy check`: how files or topics are read, what looks wrong, and which settings help."""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.visits import cut
from willbuy.ingest.advice import SettingsNeeded, guess_kinds, needs_tracker
from willbuy.ingest.checks import unknown_types
from willbuy.ingest.decoding import Decoder
from willbuy.ingest.files.reader import Log, Reading, read_unchecked
from willbuy.ingest.mapping import LABELS, split_names
from willbuy.ingest.registry import SchemasNeeded
from willbuy.ingest.report import Report
from willbuy.ingest.validation import HARMLESS
from willbuy.offline.retraining.other_shop import compare_with_history
from willbuy.schemas.events import KINDS
from willbuy.schemas.input_settings import InputSettings
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_instant
from willbuy.stream.kafka.sample import PartitionSample, sample_inputs
from willbuy.stream.replay.marks import MARK_KEY

SAMPLE_RECORDS = 50_000
_SHOWN_TYPES, _SHOWN_VISITS, _SHOWN_EVENTS = 30, 3, 12
_MAX_GUESSES = 5


def check(settings: Settings, data: Sequence[Path], say: Callable[[str], None]) -> bool:
    """Tell whether a run could use the input with these settings. Nothing is changed."""
    samples = [] if data else asyncio.run(sample_inputs(settings, SAMPLE_RECORDS))
    guessed: dict[str, str] = {}
    for attempt in range(_MAX_GUESSES + 1):
        tried = msgspec.structs.replace(settings, **guessed)
        try:
            log = read_unchecked(data, tried) if data else _read_samples(samples, tried)
            break
        except SettingsNeeded as error:
            if error.guesses.items() <= guessed.items() or attempt == _MAX_GUESSES:
                raise
            guessed |= error.guesses
            flags = " ".join(f"--{name.replace('_', '-')} {each}" for name, each in guessed.items())
            say(f"{error}\nWhat follows was read with {flags}.\n")

    report = log.details
    findings = log.findings + compare_with_history(log, settings)
    problems = [
        f"{'Stops a run' if each.stops(settings.checks) else 'Mind'}: {each.text}"
        for each in findings
    ]
    sections = {
        "Read": [*report.read(), *report.found(), *report.left_out(), *report.notes],
        "Fields": _fields(report),
        "Event types": _types(report),
        "Some visits": _visits(log, settings.timeout_ms),
        "What looks wrong": problems or ["Nothing."],
        "Suggested willbuy.toml": _suggestion(tried, report),
    }
    say("\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines))
    return not guessed and not any(each.stops(settings.checks) for each in findings)


def _read_samples(samples: list[PartitionSample], settings: Settings) -> Log:
    decoder, reading, starts = Decoder(settings), Reading(settings), []
    for role, partition, records, is_whole in samples:
        records = [record for record in records if record.key != MARK_KEY]
        values = [record.value for record in records]
        offsets = np.array([record.offset for record in records], np.int64)
        try:
            slices = decoder.split(values, offsets)
        except SchemasNeeded:
            decoder.fetch_schemas()
            slices = decoder.split(values, offsets)
        firsts = []
        for rows in slices:
            if tracker := decoder.tracker_needed(rows):
                raise needs_tracker(partition.topic, tracker)
            unit, source = f"partition {partition.partition}, offset", decoder.sources[role]
            events = reading.add_rows(partition.topic, unit, source, rows, settings.date_order)
            firsts += events.rows["ts"][:1].tolist()
        if role == "clicks" and not is_whole:
            starts += firsts[:1]
    if starts:  # The clicks of earlier buys may lie before the sample.
        profile = reading.report.profile
        profile.complete_from = min(
            max(starts) + settings.timeout_ms, (max(starts) + profile.last) // 2
        )
        reading.report.note(f"This is a sample: each topic's newest {SAMPLE_RECORDS:,} records.")
    return reading.finish()


def _fields(report: Report) -> list[str]:
    taken = report.all_taken()
    lines = []
    for label in (each for each in LABELS if each != "labelled"):
        names = [
            f"{name} ({count:,})" for (each, name), count in taken.most_common() if each == label
        ]
        lines.append(f"{label:<14}{', '.join(names) or '-'}")
    return lines


def _types(report: Report) -> list[str]:
    rows = [
        (repr(name) if name else "none", KINDS[kind].name, n)
        for (name, kind), n in report.types.items()
    ]
    rows += [
        (repr(name), "ignored", n) for name, n in report.ignored.items() if name not in HARMLESS
    ]
    rows.sort(key=lambda row: (row[1] == "ignored", -row[2]))
    lines = [f"{name:<40} {kind:<9}{count:>12,}" for name, kind, count in rows[:_SHOWN_TYPES]]
    return lines + [f"and {len(rows) - _SHOWN_TYPES:,} more"] * (len(rows) > _SHOWN_TYPES)


def _visits(log: Log, timeout: int) -> list[str]:
    """Show the first visits of several clicks, of which one has bought if any has."""
    frame = next(log.frames(), None)
    if frame is None:
        return []
    spans = (visits := cut(Events.from_frame(frame), timeout).visits.in_end_order()).spans
    is_long = spans["last"] > spans["first"]
    has_bought = np.array(
        [len(visits[at : at + 1].buys()) > 0 for at in range(min(len(spans), 1000))], bool
    )
    chosen = [
        *np.flatnonzero(has_bought)[:1],
        *np.flatnonzero(is_long)[:_SHOWN_VISITS],
        *range(len(spans[:_SHOWN_VISITS])),
    ]
    lines = []
    for at in list(dict.fromkeys(chosen))[:_SHOWN_VISITS]:
        first, last, session = (
            spans["first"][at],
            spans["last"][at],
            visits[at : at + 1].sessions()[0],
        )
        own = pl.col("session") == session
        users = frame.filter(own, pl.col("user") != "")["user"].unique().implode()
        is_users = (pl.col("session") == "") & pl.col("user").is_in(users)
        events = frame.filter(
            own | is_users, pl.col("ts").is_between(first - timeout, last + timeout)
        )
        events = events.unique(maintain_order=True)
        lines.append(f"Session {session!r}, from {format_instant(first)}")
        lines += _event_lines(events)
    return lines


def _event_lines(events: pl.DataFrame) -> Iterator[str]:
    half = _SHOWN_EVENTS // 2
    for at, event in enumerate(events.iter_rows(named=True)):
        if at < half or at >= len(events) - half:
            time, kind = format_instant(event.pop("ts"))[11:19], KINDS[event.pop("kind")].name
            shown = {name: event[name] for name in ("item", "price", "user", "page", "source")}
            values = (
                f"{name}={value:g}" if isinstance(value, float) else f"{name}={value[:50]!r}"
                for name, value in shown.items()
                if value
            )
            yield f"  {time} {kind:<9}{' '.join(values)}"
        elif at == half:
            yield f"  and {len(events) - _SHOWN_EVENTS:,} more"


def _suggestion(settings: Settings, report: Report) -> list[str]:
    """Write the input settings in force, and guesses for the ignored types."""
    usual, lines = InputSettings(), {}
    for name in InputSettings.__struct_fields__:
        value = getattr(settings, name)
        is_secret = name.endswith("password") or (name == "schema_registry" and "@" in value)
        if value != getattr(usual, name) and not is_secret:
            is_list = name.endswith(("_field", "_types")) and "," in value
            lines[name] = _toml(split_names(value) if is_list else value)
    for kind, names in guess_kinds(unknown_types(report)).items():
        used = sorted(name for name, each in report.types if name and each == kind)
        lines[f"{KINDS[kind].name}_types"] = f"{_toml(used + names)}  # a guess, by the names"
    return [f"{name} = {value}" for name, value in lines.items()] or ["# No settings are needed."]


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
