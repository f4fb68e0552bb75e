"""Real workers on a real broker, a replay that flows, and what can go wrong meanwhile."""

import random
import resource
import shutil
import signal
import time
from pathlib import Path

import msgspec

from tests.commands import until
from tests.stream.outcomes import assert_counts_equal_batch, assert_equal_to_batch, published
from willbuy.engine.journal import Change
from willbuy.engine.sessions.watermark import Watermark
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.times import SECOND
from willbuy.storage.checkpoints import Checkpoint, Head, Store
from willbuy.storage.registry import Registry

FAULTS = {}


def fault(method):
    FAULTS[method.__name__] = method
    return method


def sabotage(name):
    return {"PYTHONPATH": str(Path(__file__).parent / "sabotage"), "WILLBUY_TEST_SABOTAGE": name}


class Cluster:
    """Each fault leaves at least one worker running. The replay moves on between faults."""

    def __init__(self, willbuy, broker, trained, seed, seconds, env=None):
        self.willbuy, self.broker, self.trained, self.env = willbuy, broker, trained, env
        self.settings, self.random = willbuy.settings, random.Random(seed)
        self.registry, self.workers = Registry(self.settings), {}
        span = read_log([trained.data], self.settings).last - trained.split
        self._replay = ["replay", trained.data, "--from", trained.since]
        self._speed = span / SECOND / seconds
        self.replay = willbuy.start(*self._replay, "--speed", self._speed)
        self.start(0)

    def suffer(self, names):
        for name in names:
            time.sleep(self.random.uniform(0.2, 1.5))
            assert self.replay.poll() != 0, "the replay ended before the faults did"
            print(time.strftime("%H:%M:%S"), name, "with", len(self.workers), "workers", flush=True)
            FAULTS[name](self)
            if self.replay.poll() is not None:
                self.replay = self.willbuy.start(*self._replay, "--speed", self._speed)
            assert not [each.output for each in self.workers.values() if each.poll() is not None]

    def check(self):
        """Send the rest at once, and compare every prediction and the final counts."""
        self.replay.kill()
        self.replay.wait()
        self.willbuy(*self._replay)
        messages = assert_equal_to_batch(self.settings, self.trained.data, self.trained.split)
        for number in list(self.workers)[1:]:
            assert self.workers.pop(number).stop() == 0
        [(number, last)] = self.workers.items()
        time.sleep(2)
        assert last.stop() == 0
        assert_counts_equal_batch(self._own(number), self.trained.data)
        return messages

    def start(self, number, env=None, ready=True):
        state = self._own(number).state
        worker = self.willbuy.start("worker", "--port", 0, env=env or self.env, state=state)
        self.workers[number] = worker
        if ready:
            worker.wait_for("Ready")
        return worker

    def _own(self, number):
        return msgspec.structs.replace(self.settings, state=str(self._state(number)))

    def _state(self, number):
        return self.willbuy.folder / f"state-{number}"

    def _killed(self):
        number = self.random.choice(list(self.workers))
        self.workers[number].kill()
        self.workers[number].wait()
        return number

    def _stopped(self):
        number = self.random.choice(list(self.workers))
        assert self.workers[number].stop() == 0, self.workers[number].output
        return number

    def _dies(self, name, meanwhile=lambda: None):
        number = self._stopped()
        worker = self.start(number, sabotage(name), ready=name.startswith("swap"))
        meanwhile()
        assert worker.wait(90) == -signal.SIGKILL, worker.output
        self.start(number)

    @fault
    def kill(self):
        self.start(self._killed())

    @fault
    def kill_after_a_checkpoint(self):
        time.sleep(4)
        self.kill()

    @fault
    def kill_in_a_checkpoint(self):
        self._dies(f"checkpoint:{self.random.randrange(12)}")

    @fault
    def kill_in_a_swap(self):
        self._dies("swap:0", self.swap)

    @fault
    def kill_after_publishing(self):
        self._dies(f"publish:{self.random.randrange(2, 40)}")

    @fault
    def kill_after_appending(self):
        while len(self.workers) > 1:  # A worker without partitions appends nothing.
            self.leave()
        self._dies(f"append:{self.random.randrange(10)}")

    @fault
    def restart(self):
        self.start(self._stopped())

    @fault
    def join(self):
        if len(self.workers) == 3:
            self.leave()
        self.start(min({0, 1, 2} - self.workers.keys()))

    @fault
    def leave(self):
        if len(self.workers) == 1:
            self.join()
        del self.workers[self._stopped()]

    @fault
    def freeze(self):
        if len(self.workers) == 1:
            self.join()
        frozen, other = self.random.sample(list(self.workers.values()), 2)
        rebalances = other.output.count("Ready")
        frozen.send_signal(signal.SIGSTOP)
        until(lambda: other.output.count("Ready") > rebalances)
        time.sleep(1)
        frozen.send_signal(signal.SIGCONT)

    @fault
    def delete_state(self):
        shutil.rmtree(self._state(number := self._killed()))
        self.start(number)

    @fault
    def damage_state(self):
        number = self._stopped()
        files = [path for path in self._state(number).rglob("*") if path.is_file()]
        for path in self.random.sample(sorted(files), len(files) // 2):
            data = path.read_bytes()
            at = self.random.randrange(len(data) + 1)
            path.write_bytes(data[:at] + self.random.randbytes(20) + data[at + 20 :])
        self.start(number)

    @fault
    def foreign_state(self):
        store = Store(self._own(number := self._stopped()))
        head = Head(stream="another cluster's", offset=1, watermark=Watermark(1, []))
        store.write(Checkpoint(head, (Change(True, []),) * 3))
        store.close()
        self.start(number)

    @fault
    def fill_disk(self):
        number = self.random.choice(list(self.workers))
        worker = self.workers[number]
        room = worker.log.stat().st_size + 2000  # for its last words, and no checkpoint
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (room, room))
        assert worker.wait(90) == 1 and "nothing is lost" in worker.output, worker.output
        self.start(number)

    @fault
    def restart_broker(self):
        self.broker.stop()
        self.broker.start()
        count = len(published(self.settings))
        if self.replay.poll() is None:
            until(lambda: len(published(self.settings)) > count or self.replay.poll() is not None)

    @fault
    def swap(self):
        others = set(self.registry.names()) - {self.registry.pointer().current}
        self.registry.promote(self.random.choice(sorted(others)))

    @fault
    def retrain_twice_at_once(self):
        for retrain in [self.willbuy.start("retrain") for _ in range(2)]:
            assert retrain.wait(240) in (0, 1) and "Traceback" not in retrain.output, retrain.output

    @fault
    def kill_retrain(self):
        retrain, draft = self.willbuy.start("retrain"), self.registry.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        while not draft.exists() and retrain.poll() is None:
            time.sleep(0.001)
        retrain.kill()
        retrain.wait()
