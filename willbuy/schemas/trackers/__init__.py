"""Presets of field names and event types: one TOML file for each tracker, in this folder."""

import functools
import tomllib
from importlib import resources

import msgspec


class Tracker(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    signatures: list[list[str]]  # A record with all the fields of one list is this tracker's.
    settings: dict[str, list[str]]  # the --X-field and --X-types that the preset stands for
    tsv_columns: list[str] = []  # of Snowplow's enriched events, which have no header


_FILES = {
    file.name.removesuffix(".toml"): file
    for file in resources.files(__name__).iterdir()
    if file.name.endswith(".toml")
}
TRACKERS = tuple(sorted(_FILES))


@functools.cache
def load_tracker(name: str) -> Tracker:
    return msgspec.convert(tomllib.loads(_FILES[name].read_text("utf-8")), Tracker)
