import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest
from filelock import FileLock

from willbuy.demo.generate import generate
from willbuy.ingest.files.reader import read_log
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, format_instant
from willbuy.storage.registry import Registry

collect_ignore = ["sabotage"]


@dataclass(frozen=True)
class Trained:
    """A generated shop. v1 serves, and knows it up to `split`; v2 knows three days more."""

    data: Path
    home: Path
    split: int

    @property
    def since(self):
        return format_instant(self.split)

    def copy_to(self, settings):
        shutil.copytree(self.home, settings.home_path, dirs_exist_ok=True)
        return self


@pytest.fixture(scope="session")
def trained_shop(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained-shop"
    data, settings = folder / "shop", Settings(home=str(folder / "home"))
    with FileLock(f"{folder}.lock"):  # Whichever of pytest's processes comes first trains it.
        if not data.exists():
            generate(data, 12_000, seed=1)
        split = read_log([data], settings).first + 5 * DAY
        if not Registry(settings).names():
            for until in (split, split + 3 * DAY):
                retrain(settings, [data], until=until)
            Registry(settings).promote("v1")
    return Trained(data, settings.home_path, split)


@pytest.fixture
def trained(trained_shop, settings):
    return trained_shop.copy_to(settings)


@pytest.fixture
def brisk(settings, trained_shop, willbuy):
    """Settings and a model whose visits end after four seconds."""
    willbuy.settings = settings = msgspec.structs.replace(settings, timeout="4s")
    outcome = retrain(settings, [trained_shop.data], until=trained_shop.split - 3 * DAY)
    Registry(settings).promote(outcome.version)  # Such visits tell too little to pass the gate.
    return settings
