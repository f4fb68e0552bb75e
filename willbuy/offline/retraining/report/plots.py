"""The report's plots, as points on a square of 100 by 100. The page draws them."""

from collections.abc import Mapping
from dataclasses import dataclass

from willbuy.offline.training.quality import Quality

Points = list[tuple[float, float]]

_TOPS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.75, 1.0)
_STEPS = 5


@dataclass(frozen=True, slots=True)
class Plot:
    """Both axes run from 0 to `top`."""

    top: float
    curves: Mapping[str, Points]

    def ticks(self) -> list[tuple[float, str]]:
        shares = (step / _STEPS for step in range(_STEPS + 1))
        return [(100 * share, f"{100 * share * self.top:g}%") for share in shares]

    def lines(self) -> dict[str, Points]:
        """Give the curves in SVG's terms, where y grows downwards. The first is drawn last."""
        scale = 100 / self.top
        return {
            style: [(round(x * scale, 2), round(100 - y * scale, 2)) for x, y in points]
            for style, points in reversed(list(self.curves.items()))
        }


def lift_plot(qualities: Mapping[str, Quality]) -> Plot:
    return Plot(1, {style: each.lift for style, each in qualities.items()})


def calibration_plot(qualities: Mapping[str, Quality]) -> Plot:
    curves = {style: each.calibration for style, each in qualities.items()}
    highest = max((max(point) for points in curves.values() for point in points), default=1)
    return Plot(next((top for top in _TOPS if top >= highest), 1), curves)
