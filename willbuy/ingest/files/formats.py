"""One log file of any format, read block by block."""

import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import polars as pl
from polars.exceptions import PanicException, PolarsError

from willbuy.ingest.files.delimited import Layout, split_rows
from willbuy.ingest.files.finding import kind_by_name
from willbuy.ingest.files.tables import split_lines, split_table, wanted_columns
from willbuy.ingest.mapping import Mapping
from willbuy.ingest.validation import RawRows
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import MAX_RECORD_BYTES

BLOCK = 2**22  # characters
_TABLE_ROWS = 250_000
_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, PolarsError, PanicException)
_FOREIGN = {
    b"7z\xbc\xaf": "this is an archive. Unpack it, and give the folder.",
    b"PK\x03\x04": "this is a workbook or an archive. Save it as CSV, or unpack it.",
    b"\xd0\xcf\x11\xe0": "this is a workbook. Save it as CSV.",
    b"Obj\x01": "this is Avro, which is not read. Export Parquet, CSV or JSON Lines.",
}


def split_file(path: Path, mapping: Mapping, encoding: str) -> Iterator[RawRows]:
    """Tell the format by the content, and split the file into cells."""
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic in _FOREIGN:
                raise WillbuyError(_FOREIGN[magic])
            if magic == b"PAR1":
                yield from _split_parquet(path, mapping)
                return
            stream = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
            with io.TextIOWrapper(stream, encoding, errors="replace") as text:
                yield from _split_text(_blocks(text), mapping, kind_by_name(path))
    except WillbuyError as error:
        raise WillbuyError(f"{path}: {error}") from None
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise WillbuyError(f"{path} cannot be read: {reason}. Check or export it again.") from None


def _split_parquet(path: Path, mapping: Mapping) -> Iterator[RawRows]:
    table = pl.scan_parquet(path, glob=False)
    table = table.select(pl.selectors.by_name(wanted_columns(table.collect_schema(), mapping)))
    for start in range(0, table.select(pl.len()).collect().item(), _TABLE_ROWS):
        yield split_table(table.slice(start, _TABLE_ROWS).collect(), start + 1, mapping)


def _split_text(
    blocks: Iterator[tuple[int, str]], mapping: Mapping, kind: int | None
) -> Iterator[RawRows]:
    line, start = next(((line, text) for line, text in blocks if not text.isspace()), (1, ""))
    blocks = chain([(line, start)], blocks)
    head = [each.strip() for each in start[:MAX_RECORD_BYTES].lstrip().split("\n", 5)[:5]]
    if head[0] in ("[", "{") or head[0].startswith("[{"):
        raise WillbuyError("this is one JSON document. Write one event a line: jq -c '.[]'")
    if any(each.startswith("{") for each in head):
        for line, text in blocks:
            lines = {
                n: each for n, each in enumerate(text.encode().split(b"\n"), line) if each.strip()
            }
            yield split_lines(list(lines.values()), list(lines), mapping)
    elif start:
        yield from split_rows(blocks, Layout.of(start, mapping, kind))


def _blocks(file: IO[str]) -> Iterator[tuple[int, str]]:
    """Give whole lines, with the number of the first. A block does not end inside quotes."""
    line = 1
    while text := file.read(BLOCK):
        parts = [text.removeprefix("\ufeff"), file.readline(MAX_RECORD_BYTES + 1)]
        quotes, room = sum(part.count('"') for part in parts), MAX_RECORD_BYTES
        while quotes % 2 and room > 0 and (more := file.readline(MAX_RECORD_BYTES + 1)):
            parts.append(more)
            quotes, room = quotes + more.count('"'), room - len(more)
        text = "".join(parts)
        text += "" if text.endswith("\n") else "\n"
        for at in range(0, len(text), MAX_RECORD_BYTES):  # A longer line crosses one of these.
            if text.find("\n", at) - text.rfind("\n", 0, at) > MAX_RECORD_BYTES + 1:
                line += text.count("\n", 0, at)
                raise WillbuyError(f"line {line} is longer than {MAX_RECORD_BYTES:,} characters.")
        yield line, text
        line += text.count("\n")
