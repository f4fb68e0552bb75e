"""The report's plots, as points on a square of 100 by 100. The page draws them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from willbuy.offline.training.quality import Quality

Points = list[tuple[float, float]]

_STEPS = 5
_LOG_TICKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True, slots=True)
class Plot:
    """Both axes have these marks, and run from the first to the last."""

    marks: tuple[float, ...]
    curves: Mapping[str, Points]
    is_logarithmic: bool = False

    def ticks(self) -> list[tuple[float, str]]:
        return [(self._place(mark), f"{100 * mark:g}%") for mark in self.marks]

    def lines(self) -> dict[str, Points]:
        """Give the curves in SVG's terms, where y grows downwards. The first is drawn last."""
        return {
            style: [(self._place(x), round(100 - self._place(y), 2)) for x, y in points]
            for style, points in reversed(list(self.curves.items()))
        }

    def _place(self, share: float) -> float:
        shares = self.marks[0], max(share, self.marks[0]), self.marks[-1]
        low, at, high = map(math.log, shares) if self.is_logarithmic else shares
        return round(100 * (at - low) / (high - low), 2)


def lift_plot(qualities: Mapping[str, Quality]) -> Plot:
    marks = tuple(step / _STEPS for step in range(_STEPS + 1))
    return Plot(marks, {style: each.lift for style, each in qualities.items()})


def calibration_plot(qualities: Mapping[str, Quality]) -> Plot:
    """Its axes are logarithmic, since most visits have a small probability."""
    curves = {style: each.calibration for style, each in qualities.items()}
    rates = [rate for points in curves.values() for point in points for rate in point if rate > 0]
    low = max((t for t in _LOG_TICKS[:-1] if t <= min(rates, default=0)), default=_LOG_TICKS[0])
    high = min((t for t in _LOG_TICKS if t > low and t >= max(rates, default=1)), default=1.0)
    return Plot(tuple(t for t in _LOG_TICKS if low <= t <= high), curves, is_logarithmic=True)
