import shutil
import uuid

import pytest
from playwright.sync_api import sync_playwright

from tests.commands import Willbuy
from tests.stream.web.shop import Site
from willbuy.schemas.settings import Settings


@pytest.fixture(scope="module")
def shared(broker, trained_shop, tmp_path_factory):
    """The command, on a stream with a model that the tests of a module share."""
    folder, prefix = tmp_path_factory.mktemp("site"), f"{uuid.uuid4().hex[:8]}-"
    settings = Settings(brokers=broker.address, topic_prefix=prefix, home=str(folder / "home"))
    trained_shop.copy_to(settings)
    with Willbuy(settings, folder) as willbuy:
        yield willbuy


@pytest.fixture(scope="module")
def site(shared):
    return Site(shared).ready()


@pytest.fixture
def page():
    """Fails the test if a script throws, or the page asks anything of another host."""
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (program := next(found, None)):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        page.set_default_timeout(60_000)
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in urls)
