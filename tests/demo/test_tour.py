import csv
import json
import re
import shlex
import time

import pytest

from tests.commands import until


def test_the_demo_runs_a_real_log_through_its_own_broker_with_a_swap(willbuy, real_data):
    elsewhere = {"brokers": "127.0.0.1:1", "topic_prefix": "theirs-"}
    said = willbuy("demo", "--data", real_data / "electronics", "--exit", **elsewhere).stdout
    by_v1, by_v2 = re.search(r"([\d,]+) by v1, ([\d,]+) by v2", said).groups()
    assert int(by_v1.replace(",", "")) + int(by_v2.replace(",", "")) == 21_417
    assert float(re.search(r"AUC +(\S+)", said)[1]) > 0.78
    assert not willbuy.settings.home_path.exists()


@pytest.mark.soak
@pytest.mark.parametrize("is_real", [False, True])
def test_the_demo_keeps_a_shop_running_with_no_alarm(willbuy, request, tmp_path, is_real):
    data = ["--data", request.getfixturevalue("real_data") / "electronics"] if is_real else []
    demo = willbuy.start("demo", *data)
    try:
        demo.wait_for("Or try: ", 900)
        flags = shlex.split(re.search("Or try: willbuy status (.*)", demo.output)[1])

        def events():
            return json.loads(willbuy("status", "--json", *flags).stdout)["events"]

        for _ in range(4):
            time.sleep(5)
            before = events()
            until(lambda before=before: events() > before, 300)
        assert "All is well" in willbuy("status", *flags).stdout
        willbuy("audience", "--out", "audience.csv", *flags)
        listed = list(csv.DictReader((tmp_path / "audience.csv").open()))
        assert is_real or any(row["user"] and row["carted"] and row["value"] for row in listed)
    finally:
        code = demo.stop()
    assert code == 0 and "Traceback" not in demo.output, demo.output
