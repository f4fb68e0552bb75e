"""The compose file, with no Docker engine: its services run as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.commands import Running, until
from tests.stream.topics import read
from willbuy.demo.broker import VERSION, LocalBroker
from willbuy.schemas.settings import Settings

DOCKER = Path(__file__).parents[1] / "docker"
VARIABLES = {"WILLBUY_TOKEN": "a-secret-for-this-test", "SESSIONS": "8000", "SPEED": "max"}
# What names a container's own network or disk.
PLACES = {"listeners", "advertised.listeners", "controller.quorum.voters", "log.dirs"}


def services():
    text = (DOCKER / "compose.yaml").read_text()
    return yaml.safe_load(re.sub(r"\$\{(\w+):.*?\}", lambda m: VARIABLES[m[1]], text))["services"]


def test_compose_accepts_the_file():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and not subprocess.run([*compose, "version"]).returncode:
            break
    else:
        pytest.skip("Docker Compose is not installed")
    command = [*compose, "--file", DOCKER / "compose.yaml", "config"]
    shown = subprocess.check_output(command, env=os.environ | VARIABLES)
    assert yaml.safe_load(shown)["services"].keys() == services().keys()


@pytest.mark.soak
def test_the_services_turn_a_generated_shop_into_the_predictions_of_predict(tmp_path):
    defined, data = services(), tmp_path / "data"
    kafka = defined.pop("kafka")
    assert kafka["image"] == f"apache/kafka:{VERSION}"
    config = {name[6:].lower().replace("_", "."): v for name, v in kafka["environment"].items()}
    dockerfile = (DOCKER / "Dockerfile").read_text()
    image_settings = dict(re.findall(r"(WILLBUY_\w+)=(\S+)", dockerfile))
    image_entrypoint = json.loads(re.search(r"ENTRYPOINT (.*)", dockerfile)[1])
    data.mkdir()

    with ExitStack() as stack:
        own = {name: value for name, value in config.items() if name not in PLACES}
        broker = stack.enter_context(LocalBroker(tmp_path / "kafka", config=own))
        here = {"kafka:9092": broker.address, "0.0.0.0": "127.0.0.1", "6066": "0"}

        def up(name, **changes):
            service = defined[name] | changes
            words = service.get("entrypoint", image_entrypoint) + service["command"]
            env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
            for key, value in (image_settings | service["environment"]).items():
                env[key] = here.get(value) or value.replace("/data", str(data))
            command = [here.get(word, word) for word in words]
            process = Running(command, tmp_path / f"{name}.log", cwd=data, env=env)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        for _ in ("first up", "second up"):
            first = up("first-model")
            assert first.wait(300) == 0, first.output
        assert first.output == ""
        lasting = [up(name) for name in ("worker-1", "worker-2", "retrainer")]
        replay = up("replay")
        assert replay.wait(120) == 0, replay.output
        period = defined["replay"]["command"][1:4]
        batch = up("replay", command=["predict", *period, "--out", "batch.jsonl"])
        assert batch.wait(120) == 0, batch.output
        expected = {json.loads(line)["id"] for line in (data / "batch.jsonl").open()}

        def published():
            assert all(each.poll() is None for each in lasting), [e.output for e in lasting]
            partitions = read(Settings(brokers=broker.address), "predictions")
            return {json.loads(record.value)["id"] for records in partitions for record in records}

        until(lambda: published() >= expected, 120)
        assert published() == expected and len(expected) > 1000
        for worker in lasting[:2]:
            worker.wait_for("Ready")
        assert {each.stop() for each in lasting} == {0}
