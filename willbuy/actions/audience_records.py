"""Keep in the home who was on a list and who was held out of it, for `willbuy lift`."""

import csv
import hashlib
import io
from pathlib import Path

import msgspec
import polars as pl

from willbuy.actions.audience import Audience
from willbuy.actions.selection import MEMBERS, Selection
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import format_minute
from willbuy.storage import home


class Member(msgspec.Struct, array_like=True):
    session: str
    user: str | None
    holdout: bool


class AudienceRecord(home.Document):
    at: int  # when the list was made, in the stream's time
    members: list[Member]
    share: float  # of all recent visitors that were marked as held out


def record_holdout(settings: Settings, audience: Audience) -> None:
    """Call this when a list is handed out. A list without a holdout needs no record."""
    if len(audience.holdout):
        groups = ((audience.rows, False), (audience.holdout, True))
        members = [
            Member(session, user, is_held_out)
            for rows, is_held_out in groups
            for session, user in rows.select("session", "user").iter_rows()
        ]
        path = _path(settings, audience.rows["session"].to_list())
        home.write(path, AudienceRecord(audience.now, members, audience.holdout_share))


def selection_of(settings: Settings, listed: Path, since: int) -> Selection:
    """Give a file's list with its holdout, as of when it was made, or of `since` if later."""
    record = home.read(_path(settings, _sessions_in(listed)), AudienceRecord)
    if record is None:
        raise WillbuyError(
            f"{settings.home} has no record of a holdout for {listed}. Give the list with all its "
            "rows, and the --home that `willbuy audience` had. A list has a holdout only if the "
            "workers ran with --holdout."
        )
    rows = [(*msgspec.structs.astuple(each), max(record.at, since)) for each in record.members]
    description = f"The list {listed.name} of {format_minute(record.at)} UTC"
    return Selection(description, pl.DataFrame(rows, MEMBERS, orient="row"), record.share)


def _sessions_in(listed: Path) -> list[str]:
    text = listed.read_text("utf-8-sig", errors="replace")
    try:
        if listed.suffix.lower() == ".jsonl":
            return [str(msgspec.json.decode(line)["session"]) for line in text.split("\n") if line]
        # A spreadsheet may have saved it again, with the separator of its country.
        separator = max(",;\t", key=text.partition("\n")[0].count)
        rows = csv.DictReader(io.StringIO(text), delimiter=separator)
        return [row["session"] for row in rows if row["session"]]
    except (KeyError, TypeError, ValueError, csv.Error):
        raise WillbuyError(f"{listed} is not a list that `willbuy audience` wrote.") from None


def _path(settings: Settings, sessions: list[str]) -> Path:
    """Name a record by its sessions, in any order and with or without a CSV's apostrophes."""
    text = "\0".join(sorted(session.replace("'", "") for session in sessions))
    name = hashlib.sha256(text.encode()).hexdigest()[:32]
    return settings.home_path / "audiences" / f"{name}.json"
