import pytest

from willbuy.offline.generate import generate
from willbuy.offline.retrain import add_logs
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.fitting import train
from willbuy.offline.training.recipes import DEFAULT
from willbuy.offline.training.run import Run
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAWN, FOREVER
from willbuy.storage.history import History


@pytest.fixture(scope="session")
def past_of(tmp_path_factory):
    def read(data):
        with History(Settings(home=str(tmp_path_factory.mktemp("home")))) as history:
            add_logs(history, [data], FOREVER, lambda _: None, Run())
            history.commit()
            return history.past()

    return read


@pytest.fixture(scope="session")
def steady_past(past_of, tmp_path_factory):
    generate(folder := tmp_path_factory.mktemp("shop"), 16_000, seed=3, items=200)
    return past_of(folder)


@pytest.fixture(scope="session")
def dataset(steady_past):
    return build_dataset(steady_past, DAWN, FOREVER, Run())


@pytest.fixture(scope="session")
def halves(dataset):
    return dataset.split(dataset.time_of(0.5))


@pytest.fixture(scope="session")
def model(halves):
    return train(DEFAULT, halves[0], Run())
