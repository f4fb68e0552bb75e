import pytest

from willbuy.ingest.files.reader import read_log
from willbuy.schemas.settings import Settings


@pytest.fixture
def read(tmp_path):
    """Write files, by name, into an empty folder and read it."""

    def read(contents, **settings):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log([tmp_path], Settings(**settings))

    return read
