import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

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
    data, home = tmp_path_factory.mktemp("shop"), tmp_path_factory.mktemp("trained")
    generate(data, 12_000, seed=1)
    settings = Settings(home=str(home))
    split = read_log([data], settings).first + 5 * DAY
    for until in (split, split + 3 * DAY):
        retrain(settings, [data], until=until)
    Registry(settings).promote("v1")
    return Trained(data, home, split)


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
