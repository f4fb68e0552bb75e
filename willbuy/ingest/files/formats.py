"""One file of any format, read block by block."""

import bz2
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import polars as pl
from polars.exceptions import PanicException, PolarsError

from willbuy.ingest import snowplow
from willbuy.ingest.advice import SettingsNeeded, needs_tracker, paths_in
from willbuy.ingest.cells import EMPTY, RawRows, bytes_array
from willbuy.ingest.files.delimited import Layout, split_rows
from willbuy.ingest.files.finding import LogFile
from willbuy.ingest.files.lines import blocks_of, full_lines
from willbuy.ingest.files.tables import TABLE_ROWS, split_table, wanted_columns
from willbuy.ingest.mapping import TIME, Mapping, plain
from willbuy.ingest.records import split_records
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import MAX_RECORD_BYTES

_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, PolarsError, PanicException)
_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zX": lzma}
_FOREIGN = {
    b"7z\xbc\xaf": "this is an archive. Unpack it, and give the folder.",
    b"\x28\xb5\x2f\xfd": "this is compressed with Zstandard. Unpack it: zstd -d",
    b"PK\x03\x04": "this is a workbook or an archive. Save it as CSV, or unpack it.",
    b"\xd0\xcf\x11\xe0": "this is a workbook. Save it as CSV.",
    b"Obj\x01": "this is an Avro file, which is not read. Export Parquet, CSV or JSON Lines.",
}
_REPLACEMENT = "\ufffd".encode()


@dataclass(frozen=True, slots=True)
class Block:
    rows: RawRows
    names: list[str]  # the file's columns, or the dotted paths of its first record
    notes: list[str] = field(default_factory=list)


def split_file(file: LogFile, mapping: Mapping) -> Iterator[Block]:
    """Tell the format by the content, and split the file into cells."""
    try:
        with file.path.open("rb") as raw:
            magic = raw.peek(4)[:4]
            if magic in _FOREIGN:
                raise WillbuyError(_FOREIGN[magic])
            if magic == b"PAR1":
                yield from split_frame(
                    pl.scan_parquet(file.path, glob=False), mapping, file.columns, 1
                )
                return
            codec = next(
                (codec for start, codec in _COMPRESSED.items() if magic.startswith(start)), None
            )
            stream = codec.open(raw) if codec else raw
            with io.TextIOWrapper(stream, mapping.settings.encoding, errors="replace") as text:
                yield from _split_text(blocks_of(text), file, mapping)
    except SettingsNeeded:
        raise
    except WillbuyError as error:
        raise WillbuyError(f"{file.path}: {error}") from None
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise WillbuyError(
            f"{file.path} cannot be read: {reason}. Check or export it again."
        ) from None


def split_frame(
    frame: pl.LazyFrame, mapping: Mapping, constants: dict[str, str], first_row: int
) -> Iterator[Block]:
    names, size = frame.collect_schema().names(), frame.select(pl.len()).collect().item()
    paths = paths_in(frame.head(1).collect().row(0, named=True)) if size else names
    frame = frame.select(
        **{name: pl.nth(at) for name, at in wanted_columns(names, mapping).items()}
    )
    for start in range(0, size, TABLE_ROWS):
        records = np.arange(start, min(size, start + TABLE_ROWS)) + first_row
        table = _with_constants(frame.slice(start, TABLE_ROWS).collect(), constants, mapping)
        yield from (Block(rows, paths) for rows in split_table(table, records, mapping))


def _split_text(
    blocks: Iterator[tuple[int, str]], file: LogFile, mapping: Mapping
) -> Iterator[Block]:
    line, start = next(blocks, (1, ""))
    blocks = chain([(line, start)], blocks)
    head = start[:MAX_RECORD_BYTES].lstrip().split("\n", 5)[:5]
    if head[0].strip() in ("[", "{") or head[0].startswith("[{"):
        raise WillbuyError("this is one JSON document. Write one event a line: jq -c '.[]'")
    is_enriched = snowplow.is_enriched(start.lstrip("\n").partition("\n")[0].encode())
    if is_enriched and not (mapping.tracker and mapping.tracker.tsv_columns):
        raise needs_tracker(str(file.path), "snowplow")
    if is_enriched or any(each.lstrip().startswith("{") for each in head):
        names: list[str] = []
        with suppress(ValueError, RecursionError):
            names = paths_in(json.loads(head[0]))
        for line, text in blocks:
            yield from (Block(rows, names) for rows in _split_lines(text, line, file, mapping))
    elif start:
        layout = Layout.of(start, mapping, file.kind)
        names = paths_in(layout.first_row(start))
        for table, records, errors, notes in split_rows(blocks, layout, mapping):
            for rows in split_table(
                _with_constants(table, file.columns, mapping), records, mapping
            ):
                if table.width and not (is_full := rows.best_forms()[0] > EMPTY).all():
                    rows = rows[is_full]
                if _REPLACEMENT[0] in rows.text:
                    rows = replace(rows, text=bytes_array(_garbled(rows.text.tobytes())))
                yield Block(replace(rows, errors=rows.errors + errors), names, notes)
                errors = []


def _split_lines(text: str, line: int, file: LogFile, mapping: Mapping) -> Iterator[RawRows]:
    places, values = full_lines(_garbled(text.encode()))
    if constants := _wanted_constants(file.columns, mapping):
        more = b"," + msgspec.json.encode(constants)[1:]
        values = [each.rstrip()[:-1] + more if b":" in each else each for each in values]
    return split_records(values, places + line, mapping)


def _garbled(text: bytes) -> bytes:
    """Make invalid again what could not be decoded, so that validation finds it."""
    return text.replace(_REPLACEMENT, b"\xff" * len(_REPLACEMENT))


def _wanted_constants(constants: dict[str, str], mapping: Mapping) -> dict[str, str]:
    """Choose among a path's key=value parts. A time there is only the partition's day or hour."""
    ranks = {name: mapping.node(name).ranks for name in constants}
    return {name: value for name, value in constants.items() if ranks[name].keys() - {TIME}}


def _with_constants(
    table: pl.DataFrame, constants: dict[str, str], mapping: Mapping
) -> pl.DataFrame:
    wanted = _wanted_constants(constants, mapping)
    wanted |= {name: value for name, value in constants.items() if plain(name) == "date"}
    more = [pl.lit(value).alias(name) for name, value in wanted.items() if name not in table]
    return table.with_columns(more) if table.width else table
