"""A version's report: one page of HTML that needs nothing else."""

from collections import Counter

import jinja2

from willbuy.engine.models.decision import Thresholds
from willbuy.offline.retraining.report.plots import calibration_plot, lift_plot
from willbuy.offline.training.trial import TrainingRecord
from willbuy.schemas.times import format_duration, format_period
from willbuy.storage.history_reader import Past

FILE = "report.html"


def render(version: str, notes: TrainingRecord, trained: tuple[int, int], past: Past) -> bytes:
    held, sources = notes.held_out, Counter[str]()
    for part in past.parts:
        sources[part.source] += part.visits
    contenders = [
        ("own", "This model", held.candidate),
        ("current", f"Current model ({notes.previous})", held.current),
        ("simple", "Simple rule", held.simple_rule),
    ]
    judged = [(style, name, quality) for style, name, quality in contenders if quality]
    calibrations = [
        ("own", "At click 1", held.live.get("1")),
        ("current", "At all clicks", held.live.get("all")),
    ]
    lifts = [*calibrations, ("simple", "Simple rule, all clicks", held.live_simple_rule.get("all"))]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"shown": format, "period": format_period}
    page = pages.get_template(FILE).render(
        version=version,
        notes=notes,
        held=held,
        own=held.candidate,
        trained=trained,
        timeout=format_duration(past.timeout),
        sources=sources,
        judged=judged,
        lift=lift_plot({style: quality for style, _, quality in lifts if quality}),
        lift_legend=[(style, name) for style, name, quality in lifts if quality],
        calibration=calibration_plot({style: each for style, _, each in calibrations if each}),
        calibration_legend=[(style, name) for style, name, each in calibrations if each],
        has_table=isinstance(notes.rule, Thresholds),
    )
    return page.encode(errors="replace")  # A file's name need not be valid text.
