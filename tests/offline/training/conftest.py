import pytest

from willbuy.demo.generate import generate
from willbuy.offline.retraining.retrain import add_logs
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.fitting import train
from willbuy.offline.training.recipes import DEFAULT
from willbuy.offline.training.run import Run
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME
from willbuy.storage.history import History


@pytest.fixture(scope="session")
def past_of(tmp_path_factory):
    def read(data):
        with History(Settings(home=str(tmp_path_factory.mktemp("home")))) as history:
            add_logs(history, [data], MAX_TIME, lambda _: None, Run())
            history.commit()
            return history.past()

    return read


@pytest.fixture(scope="session")
def steady_past(past_of, tmp_path_factory):
    generate(folder := tmp_path_factory.mktemp("shop"), 16_000, seed=3, items=200)
    return past_of(folder)


@pytest.fixture(scope="session")
def dataset(steady_past):
    return build_dataset(steady_past, MIN_TIME, MAX_TIME, Run())


@pytest.fixture(scope="session")
def halves(dataset):
    return dataset.split(dataset.time_of(0.5))


@pytest.fixture(scope="session")
def model(halves):
    return train(DEFAULT, halves[0], Run())
