"""The retrainer as real processes: on a schedule, killed, and two at once."""

import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.commands import until
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.times import HOUR, SECOND
from willbuy.storage.history import History
from willbuy.storage.registry import Registry
from willbuy.storage.rounds import last_round, retrain_lock

DIE_BEFORE_WRITING = """
import os, signal, sys
from willbuy.cli.main import main
from willbuy.storage import home

name, write = sys.argv.pop(1), home.write
home.write = lambda path, document: (
    os.kill(os.getpid(), signal.SIGKILL) if path.name == name else write(path, document)
)
main()
"""


def await_round(settings, outcome, failures=0):
    def has_come():
        latest = last_round(settings)
        return latest and (latest.outcome, latest.failures) == (outcome, failures) and latest

    return until(has_come)


def running_round(retrainer):
    def find():
        children = psutil.Process(retrainer.pid).children()
        return [each for each in children if "--multiprocessing-fork" in each.cmdline()]

    return until(find)[0]


@pytest.mark.soak
def test_rounds_go_on_after_a_crash_and_a_failure_and_stop_cleanly(willbuy, served, shop, tmp_path):
    log, registry = tmp_path / "export", Registry(served)
    retrainer = willbuy.start("retrain", log, "--every", "1s")
    running_round(retrainer).kill()
    assert "export" in await_round(served, "failed", failures=2).why
    assert "out of memory" in retrainer.output and registry.load().name == "v1"

    log.symlink_to(shop)
    promoted = await_round(served, "promoted")
    assert (promoted.version, promoted.every, registry.resolve()) == ("v2", SECOND, "v2")
    assert "Nothing is new" in await_round(served, "skipped").why

    unfinished = running_round(retrainer)
    assert retrainer.stop() == 0 and not unfinished.is_running()
    assert registry.names() == ["v1", "v2"] and "Traceback" not in retrainer.output


def test_a_round_that_hangs_is_ended_and_the_next_one_runs(willbuy, empty):
    with retrain_lock(empty, print):
        retrainer = willbuy.start("retrain", "--every", "1s", round_limit="1s")
        assert "stopped after 1s" in await_round(empty, "failed", failures=2).why
        assert retrainer.stop() == 0


def test_an_unreachable_broker_fails_the_round_and_not_the_retrainer(willbuy, served):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        retrainer = willbuy.start("retrain", "--every", "6h", brokers=address)
        failed = await_round(served, "failed", failures=1)
    assert "Cannot reach Kafka" in failed.why and failed.every == 6 * HOUR
    assert retrainer.poll() is None and retrainer.stop() == 0
    assert Registry(served).load().name == "v1"


@pytest.mark.soak
def test_a_retrain_killed_while_it_publishes_leaves_the_old_model_and_is_made_up_for(served, shop):
    registry = Registry(served)
    for file, versions in (("version.json", ["v1"]), ("current.json", ["v1", "v2"])):
        command = ["-c", DIE_BEFORE_WRITING, file, "retrain", shop, "--home", served.home]
        assert subprocess.run([sys.executable, *command]).returncode == -signal.SIGKILL
        assert [registry.load(name).name for name in registry.names()] == versions
        assert registry.resolve() == "v1"
    assert retrain(served, [shop], unattended=True).promoted
    assert len(History(served).past()) == 6000


@pytest.mark.soak
def test_two_retrains_at_once_say_that_they_wait_and_count_nothing_twice(willbuy, empty, shop):
    with retrain_lock(empty, print):
        retrains = [willbuy.start("retrain", shop) for _ in range(2)]
        for each in retrains:
            each.wait_for("This one waits")
    assert [each.wait(120) for each in retrains] == [0, 0]
    assert Registry(empty).names() == ["v1", "v2"] and len(History(empty).past()) == 6000
    assert (last_round(empty).version, last_round(empty).every) == ("v2", None)


def test_bad_input_changes_nothing_that_is_stored(willbuy, served, shop):
    def stored():
        files = (path for path in served.home_path.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if path.suffix != ".lock"}

    before = stored()
    assert "Too few buyers" in willbuy("retrain", shop, "--window", "1h", code=1).stderr
    assert "at least 1s" in willbuy("retrain", "--every", "0s", code=1).stderr
    assert stored() == before
