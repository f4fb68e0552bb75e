"""Real workers on a real broker, traffic that flows, and what can go wrong meanwhile."""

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


class Replay:
    """A feed: the trained shop's later days, paced to last so many seconds."""

    def __init__(self, willbuy, trained, seconds):
        self.willbuy, self.trained = willbuy, trained
        span = read_log([trained.data], willbuy.settings).last - trained.split
        self._command = ["replay", trained.data, "--from", trained.since]
        self._speed, self._process = span / SECOND / seconds, None
        self.keep_flowing()

    @property
    def flows(self):
        return self._process.poll() is None

    def keep_flowing(self):
        if self._process is None or not self.flows:
            assert not self._process or self._process.poll(), "the replay ended before the faults"
            self._process = self.willbuy.start(*self._command, "--speed", self._speed)

    def check(self, cluster):
        """Send the rest at once, and compare every prediction and the final counts."""
        self._process.kill()
        self._process.wait()
        self.willbuy(*self._command)
        messages = assert_equal_to_batch(cluster.settings, self.trained.data, self.trained.split)
        assert_counts_equal_batch(cluster.stop(), self.trained.data)
        return messages


class Cluster:
    """Each fault leaves at least one worker running. The feed moves on between faults."""

    def __init__(self, willbuy, broker, feed, seed, env=None):
        self.willbuy, self.broker, self.feed, self.env = willbuy, broker, feed, env
        self.settings, self.random = willbuy.settings, random.Random(seed)
        self.registry, self.workers = Registry(self.settings), {}
        self.start(0)

    def suffer(self, names):
        """Go through faults of the processes, and those that the feed has methods for."""
        for name in names:
            time.sleep(self.random.uniform(0.2, 1.5))
            print(time.strftime("%H:%M:%S"), name, "with", len(self.workers), "workers", flush=True)
            getattr(self if name in FAULTS else self.feed, name)()
            self.feed.keep_flowing()
            assert not [each.output for each in self.workers.values() if each.poll() is not None]

    def stop(self):
        """Stop the workers, and give the settings of the last."""
        for number in list(self.workers)[1:]:
            assert self.workers.pop(number).stop() == 0
        [(number, last)] = self.workers.items()
        time.sleep(2)
        assert last.stop() == 0
        return self._own(number)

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
        until(lambda: len(published(self.settings)) > count or not self.feed.flows)

    @fault
    def swap(self):
        others = set(self.registry.names()) - {self.registry.pointer().current}
        self.registry.promote(self.random.choice(sorted(others)))

    @fault
    def retrain_twice_at_once(self):
        before = len(self.registry.names())
        for retrain in [self.willbuy.start("retrain") for _ in range(2)]:
            assert retrain.wait(400) == 0 or "was published" in retrain.output, retrain.output
        assert len(self.registry.names()) == before + 2

    @fault
    def kill_retrain(self):
        retrain, draft = self.willbuy.start("retrain"), self.registry.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        while not draft.exists() and retrain.poll() is None:
            time.sleep(0.001)
        retrain.kill()
        retrain.wait()
