"""The alert rules of docker/alerts.yaml, in a real Prometheus."""

import json
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import get_args
from urllib.request import urlopen

import pytest
import yaml

from tests.commands import Running, until
from tests.stream.topics import write
from tests.stream.web.shop import Site
from willbuy.storage.rounds import Result, record_round
from willbuy.stream.monitoring.findings import ProblemCode

RULES = Path(__file__).parents[3] / "docker" / "alerts.yaml"
CODES = get_args(ProblemCode)

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="Prometheus is not installed: apt-get install prometheus",
)


def test_every_problem_has_a_rule():
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    names = [f"Willbuy{code.title().replace('_', '')}" for code in CODES]
    assert [rule["alert"] for rule in group["rules"]] == names


@needs_prometheus
def test_each_problem_fires_its_own_alert_and_no_other(tmp_path):
    def case(code):
        values = {f'willbuy_problem{{job="willbuy",code="{each}"}}': each == code for each in CODES}
        values['up{job="willbuy"}'] = code != "no_worker"
        firing = {
            "expr": 'count by (code) (ALERTS{alertstate="firing"})',
            "eval_time": "3m",
            "exp_samples": [{"labels": f'{{code="{code}"}}', "value": 1}] if code else [],
        }
        series = [{"series": name, "values": f"{value:d}x4"} for name, value in values.items()]
        return {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}

    cases = tmp_path / "cases.yaml"
    cases.write_text(yaml.dump({"rule_files": [str(RULES)], "tests": [*map(case, [None, *CODES])]}))
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.soak
@needs_prometheus
def test_a_real_worker_s_problems_fire_and_end(willbuy, settings, tmp_path):
    site = Site(willbuy, token="a-secret").ready()
    job = {
        "job_name": "willbuy",
        "authorization": {"credentials": "a-secret"},
        "static_configs": [{"targets": [f"127.0.0.1:{site.port}"]}],
    }
    every = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config = {"global": every, "rule_files": [str(RULES)], "scrape_configs": [job]}
    (tmp_path / "prometheus.yaml").write_text(yaml.dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def firing():
        with suppress(OSError), urlopen(f"http://{address}/api/v1/alerts") as answer:
            alerts = json.load(answer)["data"]["alerts"]
            return {each["labels"]["code"] for each in alerts if each["state"] == "firing"}

    command = ["prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=metrics"]
    with Running(
        [*command, f"--web.listen-address={address}"], tmp_path / "log", cwd=tmp_path
    ) as it:
        try:
            for _ in range(2):
                record_round(settings, Result("failed", "The disk is full."), None)
            until(lambda: firing() == {"retrainer_failing"})
            record_round(settings, Result("skipped", "Nothing is new."), None)
            until(lambda: firing() == set())
            write(settings, "clicks", [b"{"] * 30)
            until(lambda: firing() == {"many_rejects", "no_events"})
            site.worker.stop()
            until(lambda: firing() == {"no_worker"}, 120)
        finally:
            it.kill()
