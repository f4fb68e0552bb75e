import re

import pytest

from tests.commands import until
from tests.stream.web.shop import Site
from willbuy.demo.generate import generate


@pytest.mark.soak
def test_status_tells_a_broken_replay_from_a_finished_one_without_buys(willbuy, settings, tmp_path):
    assert "none has run on this stream" in willbuy("status", code=1).stderr
    generate(tmp_path / "shop", 3000)
    site, clicks = Site(willbuy).ready(), tmp_path / "shop" / "clicks.dat"
    assert "another home" in willbuy("status", home=str(tmp_path / "other"), code=1).stderr

    slow = willbuy.start("replay", clicks, "--speed", 1000)
    until(lambda: site.get("/overview")["events"])
    slow.kill()
    until(lambda: re.search(r"willbuy_stuck_seconds\S+ [2-9]", site.get("/metrics")))
    assert "a replay stopped halfway" in willbuy("status", patience="2s", code=1).stdout

    willbuy("replay", clicks)
    until(lambda: site.get("/overview")["events"] == len(clicks.read_bytes().splitlines()))
    until(lambda: not site.get("/overview")["open_sessions"])
    output = willbuy("status", patience="2s").stdout
    assert output.endswith("All is well.\n") and "none yet" in output
