"""The settings that say how to read a shop's events."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import FIELDS, KINDS, READ_ONLY_FIELDS
from willbuy.schemas.trackers import TRACKERS


def means(description: str, **limits: Any) -> Meta:
    return Meta(description=description, **limits)


def label_of(field: str) -> str:
    """Give what settings and reports call a field."""
    return "time" if field == "ts" else field


_NAME_SETTINGS = {
    f"{label_of(field.name)}_field": f"The column or dotted path of {field.meaning}."
    for field in FIELDS + READ_ONLY_FIELDS
    if field.type != "flag"
} | {f"{kind.name}_types": f"The event types that mean {kind.meaning}." for kind in KINDS}

if TYPE_CHECKING:

    class _Names(msgspec.Struct, frozen=True, kw_only=True): ...
else:
    # A setting for each field and kind. It takes names separated by commas, or `none`.
    _Names = msgspec.defstruct(
        "_Names",
        [(name, Annotated[str, means(meaning)], "") for name, meaning in _NAME_SETTINGS.items()],
        frozen=True,
        kw_only=True,
    )


class InputSettings(_Names, frozen=True, kw_only=True, forbid_unknown_fields=True):
    tracker: Annotated[str, means(f"A preset of names and types: {', '.join(TRACKERS)}.")] = ""
    ignored_types: Annotated[str, means("The event types to pass over, whatever they mean.")] = ""
    carts: Annotated[bool, means("Use cart events; they are ignored otherwise.")] = True
    placeholders: Annotated[str, means("More values that stand for none, like unknown.")] = ""
    columns: Annotated[str, means("The columns of files with no header, like user,item,ts.")] = ""
    date_order: Annotated[Literal["auto", "dmy", "mdy"], means("How to read 01/02/2024.")] = "auto"
    encoding: Annotated[str, means("The encoding of log files, like cp1252 or utf-16.")] = "utf-8"
    checks: Annotated[bool, means("Stop on files that would give a worthless result.")] = True
    schema_registry: Annotated[str, means("The schema registry's URL, for Avro topics.")] = ""
    schema_registry_username: Annotated[str, means("The schema registry's user.")] = ""
    schema_registry_password: Annotated[str, means("That user's password.")] = ""

    def __post_init__(self) -> None:
        try:
            "text".encode(self.encoding)
        except (LookupError, ValueError):
            raise WillbuyError(f"{self.encoding!r} is not an encoding. Try cp1252.") from None
        if self.tracker not in ("", *TRACKERS):
            raise WillbuyError(
                f"There is no preset for the tracker {self.tracker!r}. Choose one of "
                f"{', '.join(TRACKERS)} (segment serves RudderStack too), or name the fields."
            )
        if self.schema_registry and not self.schema_registry.startswith(("http://", "https://")):
            raise WillbuyError("--schema-registry must begin with http:// or https://.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # Some are secrets.
