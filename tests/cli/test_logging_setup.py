import subprocess
import sys

import pytest

from willbuy.demo.broker import LocalBroker

LOG_EVERYWHERE = """
import logging, sys
from willbuy.cli.logging_setup import set_up_logging
from willbuy.schemas.settings import Settings

set_up_logging(Settings(log_level=sys.argv[1]), is_service=sys.argv[2] == "service")
for name in ("willbuy.stream", "aiokafka.conn", "faust.app", "mode.services", "asyncio", "numba"):
    for level in ("info", "error"):
        getattr(logging.getLogger(name), level)(f"{name.split('.')[0]}-{level}")
"""
NAMES = ["willbuy", "aiokafka", "faust", "mode", "asyncio"]
ERRORS, INFOS = (" ".join(f"{name}-{level}" for name in NAMES) for level in ("error", "info"))


@pytest.mark.parametrize(
    ("level", "command", "shown"),
    [
        ("default", "service", "willbuy-info willbuy-error"),
        ("default", "short", "willbuy-error asyncio-error"),
        ("info", "short", f"{ERRORS} {INFOS}"),
        ("error", "service", ERRORS),
    ],
)
def test_the_level_decides_whose_lines_are_shown_and_each_is_shown_once(level, command, shown):
    arguments = [sys.executable, "-c", LOG_EVERYWHERE, level, command]
    lines = subprocess.run(arguments, capture_output=True, text=True).stderr.splitlines()
    assert sorted(line.split()[-1] for line in lines) == sorted([*shown.split(), "numba-error"])


@pytest.mark.soak
def test_debug_shows_the_requests_to_kafka_but_not_the_password(willbuy, tmp_path):
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_shop="sesame";'
    config = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
    }
    with LocalBroker(tmp_path / "kafka", protocols=["SASL_PLAINTEXT"], config=config) as broker:
        way_in = {
            "brokers": broker.addresses["SASL_PLAINTEXT"],
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_username": "shop",
            "sasl_password": "sesame",
        }
        worker = willbuy.start("worker", "--port=0", "--log-level=debug", **way_in)
        worker.wait_for("Ready")
        assert worker.stop() == 0
    assert "Authenticated as shop" in worker.output and "MetadataRequest" in worker.output
    assert " faust." in worker.output and "sesame" not in worker.output
