"""How features are declared: each in a group, beside the kernel that computes it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from willbuy.engine.counts.tables import Lookup
from willbuy.engine.kernel import Array
from willbuy.engine.sessions.links import REMEMBERED
from willbuy.schemas.times import DAY, HOUR, MINUTE, SECOND

NEVER = float(REMEMBERED)
"""The time since something that has not happened, or is forgotten."""

Unit = Literal["number", "hour", "ms", "ago", "share", "ratio", "flag"]
_TIME_UNITS = ((DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes"))


class Feature(NamedTuple):
    """A column of the models' input, and how a score's reasons tell of it.

    >>> away = Feature("away", "time away", "ago", "came back after {}", "first visit")
    >>> away.phrase(2 * DAY), away.phrase(NEVER)
    ('came back after 2 days', 'first visit')
    """

    name: str
    meaning: str
    unit: Unit = "number"
    # A visit's feature needs a `reason` or a `like`. {} is the value, and {s} a plural's ending.
    reason: str = ""
    reason_if_none: str = ""  # for a value of 0, or NEVER in the unit "ago"
    like: str = ""  # a plainer feature, under whose reason this one's effect is told

    def phrase(self, value: float) -> str:
        is_none = value > NEVER - MINUTE if self.unit == "ago" else value == 0
        if is_none and self.reason_if_none:
            return self.reason_if_none
        shown = self._shown(value)
        if not self.reason:
            return f"{self.meaning}: {shown}"
        return self.reason.format(shown, s="" if shown == "1" else "s")

    def _shown(self, value: float) -> str:
        match self.unit:
            case "flag":
                return "yes" if value else "no"
            case "share":
                return f"{value:.1%}"
            case "ratio":
                return f"{value:.1f}"
            case "hour":
                return f"{int(value):02}:{int(value % 1 * 60):02}"
            case "ms" | "ago":
                size, unit = next((u for u in _TIME_UNITS if value >= 2 * u[0]), (SECOND, "s"))
                return f"{value / size:.0f} {unit}"
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Group(NamedTuple):
    """Features that are computed together.

    `fill` gets a record for each visit and for each of its items, with a field for every feature.
    Its own are 0, and those of earlier groups are filled in.
    """

    title: str
    fill: Callable[[Lookup, Array, Array], None]
    visit: tuple[Feature, ...]
    item: tuple[Feature, ...] = ()
