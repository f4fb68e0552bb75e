import os
import uuid
from pathlib import Path

import hypothesis
import pytest

from tests.commands import Willbuy
from willbuy.demo.broker import LocalBroker
from willbuy.schemas.settings import Settings

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _no_outer_settings(tmp_path_factory):
    """Keep the developer's own settings and home out of every test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("WILLBUY_") and not name.startswith("WILLBUY_TEST_"):
                patch.delenv(name)
        patch.setenv("WILLBUY_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with LocalBroker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def settings(broker, tmp_path):
    """A stream and a home of the test's own, on the shared broker."""
    prefix = f"{uuid.uuid4().hex[:8]}-"
    return Settings(brokers=broker.address, topic_prefix=prefix, home=str(tmp_path / "home"))


@pytest.fixture
def willbuy(request, tmp_path):
    """The command, with the test's `settings` if it takes that fixture, else with no broker."""
    if "settings" in request.fixturenames:
        chosen = request.getfixturevalue("settings")
    else:
        chosen = Settings(home=str(tmp_path / "home"))
    with Willbuy(chosen, tmp_path) as command:
        yield command


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("WILLBUY_TEST_DATA")
    if not folder:
        pytest.skip("WILLBUY_TEST_DATA does not name the folder of real shop logs")
    return Path(folder).absolute()
