"""What a comparison with the holdout found. The home keeps the latest, for the dashboard."""

from pathlib import Path

import msgspec

from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY
from willbuy.storage import home

FOLLOW_UP = 7 * DAY
"""How long a visitor's orders count after they crossed the probability or were listed."""


class Group(msgspec.Struct):
    visitors: int
    buyers: int
    orders: int


class Comparison(msgspec.Struct):
    """A figure for each visitor, in both groups."""

    acted_on: float
    holdout: float
    gain: float  # the first minus the second
    interval: tuple[float, float]  # of the gain, at 95%


class Lift(home.Document):
    at: int  # when it was measured
    selection: str  # who was compared, in words
    period: tuple[int, int]  # when the first and the last of them were selected
    acted_on: Group
    holdout: Group
    waiting: int  # visitors whose FOLLOW_UP is not over
    order_rate: Comparison  # the share of visitors who ordered
    revenue: Comparison | None  # None where no order has a price
    unpriced: int  # bought items that add nothing to the revenue
    more_visitors: int | None  # needed to see a gain of 10% in the order rate; None with no buyer
    verdict: str  # in plain words


def last_lift(settings: Settings) -> Lift | None:
    return home.read(_path(settings), Lift)


def record_lift(settings: Settings, lift: Lift) -> None:
    home.write(_path(settings), lift)


def _path(settings: Settings) -> Path:
    return settings.home_path / "lift.json"
