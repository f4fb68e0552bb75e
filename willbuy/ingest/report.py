"""How a shop's events were read: what was taken, and what was left out."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.ingest.cells import ABSENT, NESTED, Cells, RawRows
from willbuy.ingest.mapping import COLUMNS, LABELS, MAX_RANK, SESSION, USER, Mapping
from willbuy.ingest.profile import Profile
from willbuy.ingest.validation import HARMLESS, Source, ValidatedRows, add_bounded
from willbuy.schemas.events import BUY, CLICK, KINDS
from willbuy.schemas.times import format_instant

_SHOWN = 3


class Report:
    def __init__(self, mapping: Mapping) -> None:
        self.mapping, self.profile = mapping, Profile()
        self.notes: list[str] = []
        self.fields: dict[str, None] = {}  # some of the input's own names, for advice
        self.seen = np.zeros((len(COLUMNS), MAX_RANK), bool)  # by column and rank
        self.taken: dict[str, Counter[tuple[str, str]]] = {}  # by source: rows by field and name
        self.types = Counter[tuple[str, int]]()  # events by event type and kind
        self.ignored, self.emptied, self.bad = Counter[str](), Counter[str](), Counter[str]()
        self.incomplete = Counter[tuple[int, str]]()
        self.good_rows = 0
        self._examples: dict[str, list[str]] = {}

    def add(
        self, name: str, unit: str, source: Source, rows: RawRows, valid: ValidatedRows
    ) -> None:
        counts = np.zeros((*self.seen.shape, 2), np.int64)
        _count_ranks(rows.cells, counts)
        taken = self.taken.setdefault(name, Counter())
        if not source.has_sessions:
            counts[SESSION] = 0
            taken[LABELS[SESSION], "the user"] += int(counts[USER, :, 1].sum())
        self.seen |= counts.any(axis=2)
        for column, rank in np.argwhere(counts[:, :, 1]).tolist():
            taken[LABELS[column], self.mapping.name_of(column, rank)] += int(
                counts[column, rank, 1]
            )
        add_bounded(self.ignored, valid.ignored)
        self.types.update(valid.count_types())
        self.emptied += valid.emptied
        self.incomplete += valid.incomplete
        for record, cause, detail in valid.errors:
            self.bad[cause] += 1
            if self.bad[cause] <= _SHOWN:
                self._examples.setdefault(cause, []).append(f"{name}, {unit} {record}: {detail}")
        self.good_rows += int(np.count_nonzero(np.diff(valid.records, prepend=-1)))
        self.profile.add(valid)

    def all_taken(self) -> Counter[tuple[str, str]]:
        """Count the rows by field and by the name that it was found under."""
        return sum(self.taken.values(), Counter[tuple[str, str]]())

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def __str__(self) -> str:
        return "\n".join([*self.read(), *self.found(), *self.left_out(), *self.notes])

    def read(self) -> list[str]:
        """Say which names were taken, once for the sources that have the same."""
        groups: list[tuple[list[str], dict[str, dict[str, None]]]] = []
        for source, taken in self.taken.items():
            names: dict[str, dict[str, None]] = {}
            for (label, name), _ in (+taken).most_common():
                names.setdefault(label, {})[name] = None
            for sources, known in groups:
                if all(known.get(label) == names.get(label) for label in LABELS[:4]):
                    sources.append(source)
                    known.update({label: known.get(label, {}) | names[label] for label in names})
                    break
            else:
                groups.append(([source], names))
        return [
            f"Read {some(sources)}: "
            + ", ".join(f"{each} = {' or '.join(names[each])}" for each in LABELS if each in names)
            + "."
            for sources, names in groups
            if names
        ]

    def found(self) -> list[str]:
        profile = self.profile
        if not profile.size:
            return []
        kinds = [kind for kind in KINDS if profile.kinds[kind.code] or kind.code in (CLICK, BUY)]
        counts = ", ".join(f"{profile.kinds[kind.code]:,} {_plural(kind.name)}" for kind in kinds)
        period = f"from {format_instant(profile.first)} to {format_instant(profile.last)}"
        return [f"{counts}, {profile.count_sessions():,} sessions, {period}."]

    def left_out(self) -> list[str]:
        lines = []
        if types := {name: count for name, count in self.ignored.items() if name not in HARMLESS}:
            lines.append(f"Ignored {sum(types.values()):,} rows of other types: {counted(types)}.")
        for cause, words in HARMLESS.items():
            if self.ignored[cause]:
                kinds = [(k, count) for (k, why), count in self.incomplete.items() if why == cause]
                counts = ", ".join(
                    f"{count:,} {_plural(KINDS[k].name)}" for k, count in sorted(kinds)
                )
                lines.append(
                    f"Ignored {self.ignored[cause]:,} rows {words}{': ' * bool(counts)}{counts}."
                )
        if self.emptied:
            lines.append(
                f"Emptied {self.emptied.total():,} unreadable values: {counted(self.emptied)}."
            )
        for cause, count in self.bad.most_common():
            lines.append(f"Left out {count:,} for {cause}:")
            lines += [f"  {example}" for example in self._examples[cause]]
        return lines


def some(names: Sequence[object], most: int = _SHOWN) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def counted(counts: dict[str, int]) -> str:
    pairs: Iterable[tuple[str, int]] = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return some([f"{name!r} {count:,}" for name, count in pairs], 8)


def _plural(name: str) -> str:
    return "identifies" if name == "identify" else f"{name}s"


@kernel
def _count_ranks(cells: Cells, counts: Array) -> None:
    """Count by column, rank, and whether there is a value."""
    for row in range(len(cells)):
        for column in range(cells.shape[1]):
            cell = cells[row, column]
            if cell.form != ABSENT:
                counts[column, cell.rank, int(cell.form >= NESTED)] += 1
