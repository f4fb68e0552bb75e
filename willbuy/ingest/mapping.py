"""What a shop calls its fields and event types. Files, topics, HTTP and frames share it."""

import functools
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field

from willbuy.engine.kernel import Array
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import CART, FIELDS, KINDS, READ_ONLY_FIELDS, UNCART, Field
from willbuy.schemas.input_settings import InputSettings, label_of
from willbuy.schemas.trackers import TRACKERS, load_tracker

_DECLARED = {each.name: each for each in FIELDS + READ_ONLY_FIELDS}
_FIRST = ("session", "ts", "item", "type", "user", "items")

COLUMNS: tuple[Field, ...] = tuple(
    ({name: _DECLARED[name] for name in _FIRST} | _DECLARED).values()
)
"""Every field that is looked for in a record. Those that the rules name have fixed places."""
SESSION, TIME, ITEM, TYPE, USER, ITEMS = range(len(_FIRST))
COLUMN_OF = {each.name: column for column, each in enumerate(COLUMNS)}
LABELS = tuple(label_of(each.name) for each in COLUMNS)
REQUIRED = (SESSION, TIME, ITEM)

RECORD, ELEMENT = "r", "e"
"""The roots of paths: a record, and an element of its array of items."""

MAX_NAMES = 200
MAX_RANK = MAX_NAMES + 3  # with willbuy's own name and an element's `id`, counted from 1
MAX_NAME_LENGTH = 200
_OFF = "none"


@functools.lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """Drop case and punctuation.

    >>> plain("Session ID") == plain("session_id") == plain("sessionId")
    True
    """
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name))).lower()


def flag_of(column: int) -> str:
    return f"--{LABELS[column].replace('_', '-')}-field"


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


@dataclass(slots=True)
class PathNode:
    """A place in a record that holds a field, or lies on the way to one."""

    spellings: set[str] = field(default_factory=set)
    ranks: dict[int, int] = field(default_factory=dict)  # by column; the highest rank is taken
    marks: int = 0  # its bit among the fields of the trackers' signatures
    has_children: bool = False

    @property
    def holds_json(self) -> bool:
        """Whether a text here is JSON to look into, rather than a value."""
        return ITEMS in self.ranks or (self.has_children and not self.ranks)


class Mapping:
    """The names and types in force: each from its setting, else the preset, else the usual ones.

    Beside these, a record in willbuy's own shape is understood, so that a replay can be read.
    """

    def __init__(self, settings: InputSettings) -> None:
        self.settings = settings
        self.tracker = load_tracker(settings.tracker) if settings.tracker else None
        self.names: list[list[str]] = []  # by column, best first
        self.only_in_own_shape: set[int] = set()  # the columns whose own name was not asked for
        for column, each in enumerate(COLUMNS):
            names = self._listed(f"{LABELS[column]}_field", f"{each.name} {each.usual_names}")
            if not names and column in REQUIRED:
                raise WillbuyError(f"{flag_of(column)} cannot be none: every click needs one.")
            if names and each.name not in map(_as_own, names):
                names.append(each.name)
                self.only_in_own_shape |= {column} - set(REQUIRED)
            self.names.append(names)
        self.line_item_ranks: list[int] = []  # the arrays in which an `id` is the line's own
        if self.names[ITEMS] and not (self.tracker or self.given("item_field")):
            self.names[ITEM].append(f"{self.names[ITEMS][0]}.id")
            arrays = enumerate(reversed(self.names[ITEMS]), 1)
            self.line_item_ranks = [rank for rank, name in arrays if "lineitem" in plain(name)]
        self._read_types()
        self.signatures: list[tuple[int, str]] = []  # the marks of a tracker, and its name
        self.nodes: dict[str, PathNode] = defaultdict(PathNode)  # by root and plain path
        self.only_in_elements = {column for column, each in enumerate(COLUMNS) if each.of_item}
        self._add_paths()
        if not (self.tracker or any(self.given(f"{label}_field") for label in LABELS)):
            self._add_signatures()
        self.nodes = dict(self.nodes)

    def given(self, setting: str) -> list[str]:
        """Give the names that the user has set."""
        return split_names(getattr(self.settings, setting, ""))

    def kind(self, event_type: str, own_shape: bool = False) -> int | None:
        """Give the kind of an event type, or None if it is ignored."""
        if len(event_type) > MAX_NAME_LENGTH:
            return None
        return (self._own_kinds if own_shape else self.kinds).get(plain(event_type))

    def name_of(self, column: int, rank: int) -> str:
        return self.names[column][-rank]

    def own_rank(self, column: int) -> int:
        """Give the rank of willbuy's own name for a field, or 0 if the field is switched off."""
        node = self.nodes.get(RECORD + plain(COLUMNS[column].name))
        return node.ranks.get(column, 0) if node else 0

    def node(self, name: str) -> PathNode:
        """Give what a record's top-level field holds."""
        return (self.nodes.get(RECORD + plain(name)) if plain(name) else None) or PathNode()

    def tracker_of(self, marks: Array) -> str | None:
        """Name the preset that a record with one of these marks needs, and lacks."""
        if not marks.any():
            return None
        return next((name for bits, name in self.signatures if (marks & bits == bits).any()), None)

    def _listed(self, setting: str, usual: str) -> list[str]:
        preset = self.tracker.settings.get(setting, []) if self.tracker else []
        names = self.given(setting) or list(preset) or usual.split()
        if len(names) > MAX_NAMES or not all(map(plain, names)):
            raise WillbuyError(f"{setting} takes up to {MAX_NAMES} names of letters or digits.")
        return [] if names == [_OFF] else names

    def _read_types(self) -> None:
        kinds: dict[str, int] = {}
        given: dict[str, int] = {}
        own: dict[str, int] = {}
        for kind in KINDS:
            setting = f"{kind.name}_types"
            for name in map(plain, self._listed(setting, f"{kind.name} {kind.usual_types}")):
                own[kind.name] = kind.code
                if not self.given(setting):
                    kinds[name] = kind.code
                elif given.setdefault(name, kind.code) != kind.code:
                    raise WillbuyError(f"The settings give the event type {name!r} two meanings.")
        self.all_kinds = kinds | given
        ignored = set(map(plain, self.given("ignored_types")))
        self.unused_kinds = unused = () if self.settings.carts else (CART, UNCART)
        self.kinds, self._own_kinds = (
            {
                name: kind
                for name, kind in each.items()
                if name not in ignored and kind not in unused
            }
            for each in (self.all_kinds, own | self.all_kinds)
        )
        preset = self.tracker.settings.get("ignored_types", []) if self.tracker else []
        self.ignored_on_purpose = ignored | set(map(plain, preset)) | set(self.all_kinds)

    def _add_paths(self) -> None:
        arrays = [f"{name.lower()}." for name in self.names[ITEMS]]
        for column, names in enumerate(self.names):
            for rank, name in enumerate(reversed(names), 1):
                inner = [name[len(array) :] for array in arrays if name.lower().startswith(array)]
                if not inner:
                    self._add(RECORD, name).ranks[column] = rank
                elif column != ITEMS:
                    self.only_in_elements.add(column)
                if column != ITEMS:
                    self._add(ELEMENT, inner[0] if inner else name).ranks[column] = rank
        self.nodes[ELEMENT].ranks[ITEM] = self.own_rank(ITEM)  # An element may be a bare id.

    def _add_signatures(self) -> None:
        bits: dict[str, int] = {}
        for name in TRACKERS:
            for signature in load_tracker(name).signatures:
                marks = [bits.setdefault(plain(path), 1 << len(bits)) for path in signature]
                for path, mark in zip(signature, marks, strict=True):
                    self._add(RECORD, path).marks = mark
                self.signatures.append((sum(marks), name))

    def _add(self, root: str, path: str) -> PathNode:
        node, spelled = self.nodes[root], ""
        for part in path.split("."):
            node.has_children, spelled = True, spelled + part
            node = self.nodes[root + plain(spelled)]
            node.spellings.add(spelled)
        return node


def _as_own(name: str) -> str:
    """Give willbuy's own spelling of a name, if it is one of its own."""
    return next((each.name for each in COLUMNS if plain(each.name) == plain(name)), name)
