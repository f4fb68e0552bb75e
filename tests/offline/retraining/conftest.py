import shutil

import pytest

from willbuy.demo.generate import START, generate
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    """Two weeks, with some 170 buyers in each."""
    folder = tmp_path_factory.mktemp("shop")
    generate(folder, 6000, seed=1)
    return folder


@pytest.fixture(scope="package")
def first_week(shop, tmp_path_factory):
    settings = Settings(home=str(tmp_path_factory.mktemp("first-week")))
    assert retrain(settings, [shop], until=START + 7 * DAY).promoted
    return settings.home_path


@pytest.fixture
def empty(tmp_path):
    """The settings of the `willbuy` fixture, with no broker."""
    return Settings(home=str(tmp_path / "home"))


@pytest.fixture
def served(empty, first_week):
    """The same, where v1 serves and knows the shop's first week."""
    shutil.copytree(first_week, empty.home_path)
    return empty
