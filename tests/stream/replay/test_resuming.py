import asyncio
import zlib

import polars as pl
import pytest

from tests.stream.replay.test_send import Shop
from willbuy.schemas.errors import WillbuyError
from willbuy.stream.replay import send
from willbuy.stream.replay.resuming import EventDigest

EVENTS = pl.DataFrame({"session": ["a", "é"], "item": ["x", ""], "ts": [1, 2], "kind": [0, 2]})


def digest(*frames):
    found = EventDigest()
    for frame in frames:
        found.update(frame)
    return found.hexdigest()


def test_the_digest_is_of_plain_bytes_whatever_the_frames_and_further_fields():
    numbers = (b"".join(each.to_bytes(8, "little") for each in two) for two in ((1, 2), (0, 2)))
    wanted = "".join(f"{zlib.crc32(each):08x}" for each in ("a\0é\0".encode(), b"x\0\0", *numbers))
    assert digest(EVENTS) == digest(EVENTS[:1], EVENTS[1:].with_columns(page=1)) == wanted
    assert digest(EVENTS.reverse()) != wanted


@pytest.mark.parametrize("length", [8, 32])
def test_another_digest_is_other_data_unless_release_0_1_wrote_it(
    settings, tmp_path, monkeypatch, length
):
    def interrupt(progress):
        if progress.sent:
            raise InterruptedError

    shop = Shop(tmp_path / "shop")
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(EventDigest, "hexdigest", lambda _: "0" * length)
        patch.setattr(send, "SLICE", 97)
        patch.setattr(send, "_COMMIT_SECONDS", 0)
        asyncio.run(shop.replay(settings, on_progress=interrupt))
    if length == 8:
        asyncio.run(shop.replay(settings))
        assert shop.is_exactly_in(settings)
    else:
        with pytest.raises(WillbuyError, match="other data"):
            asyncio.run(shop.replay(settings))
