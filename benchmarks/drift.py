"""Show on a generated shop whose tastes shift that retraining wins back what a frozen model loses.

    python benchmarks/drift.py --sessions 200000

A round runs every few days, on the data up to then, and the version that it leaves serving scores
the days up to the next. The yardstick is the same shop without the shift, scored by its own frozen
model. Generated data says nothing of accuracy, so only shares of the frozen model's loss are given.
"""

import argparse
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from willbuy.demo.generate import START, generate
from willbuy.ingest.files.reader import read_log
from willbuy.offline.evaluation.figures import figures
from willbuy.offline.evaluation.predict import predict
from willbuy.offline.retraining.retrain import retrain
from willbuy.offline.retraining.round_checks import TooEarly
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, format_instant
from willbuy.storage.registry import Registry


@dataclass(frozen=True)
class Stretch:
    """The days between two rounds, and the shares of the best possible score reached in them."""

    day: int  # since the shift
    version: str
    unshifted: float
    frozen: float
    retrained: float

    @property
    def won_back(self) -> float:
        return (self.retrained - self.frozen) / (self.unshifted - self.frozen)


class Shop:
    def __init__(self, folder: Path, window: int, **options) -> None:
        generate(folder / "log", **options)
        self.data = [folder / "log"]
        self.settings = Settings(home=str(folder / "home"), window=f"{window}d", keep_versions=999)
        self.log = read_log(self.data, self.settings)

    def round(self, day: int) -> str:
        """Retrain on the days before this one, and name the version that then serves."""
        with suppress(TooEarly):
            retrain(self.settings, self.data, until=START + day * DAY, unattended=True)
        return Registry(self.settings).resolve()

    def share(self, name: str, since: int, until: int) -> float:
        version = Registry(self.settings).load(name)
        end = format_instant(START + until * DAY + self.settings.timeout_ms)
        batches = predict(self.settings, version, self.log.chunks(), START + since * DAY)
        visits = [each for batch in batches for each in batch if each.ended_at < end]
        baskets = [({item.item for item in each.items}, set(each.bought)) for each in visits]
        found = figures(
            np.array([each.will_buy for each in visits]),
            np.array([bool(each.bought) for each in visits]),
            np.array([len(one & two) / max(len(one | two), 1) for one, two in baskets]),
        )
        return found.score / found.max_score


def stretches(
    folder: Path, sessions: int, shift: int, days: int, every: int, window: int, seed: int = 0
) -> list[Stretch]:
    options = {"sessions": sessions, "seed": seed, "days": days}
    steady = Shop(folder / "steady", window, **options)
    shifting = Shop(folder / "shifting", window, **options, shift_at=shift / days)
    yardstick, frozen, found = steady.round(shift), shifting.round(shift), []
    for day in range(shift + every, days, every):
        serving, period = shifting.round(day), (day, day + every)
        shares = (shifting.share(name, *period) for name in (frozen, serving))
        found.append(Stretch(day - shift, serving, steady.share(yardstick, *period), *shares))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sessions", type=int, default=200_000)
    parser.add_argument("--days", type=int, default=42)
    parser.add_argument("--shift", type=int, default=14, help="the day on which tastes shift")
    parser.add_argument("--every", type=int, default=4, help="days between rounds")
    parser.add_argument("--window", type=int, default=365, help="days that a round trains on")
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as folder:
        found = stretches(Path(folder), **vars(parser.parse_args()))
    print("days since the shift  serving  share of the frozen model's loss won back")
    for each in found:
        print(f"{each.day:>20}  {each.version:>7}  {each.won_back:>4.0%}")


if __name__ == "__main__":
    main()
