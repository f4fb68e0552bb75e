"""Python runs this in a process that has this folder on its path. It plants the named fault."""

import asyncio
import itertools
import os
import signal
import time

from aiokafka.errors import KafkaTimeoutError

from willbuy.storage import checkpoints
from willbuy.stream.worker import checkpoint_writer
from willbuy.stream.worker.intake import Intake
from willbuy.stream.worker.outbox import Outbox
from willbuy.stream.worker.state import WorkerState

name, _, number = os.environ["WILLBUY_TEST_SABOTAGE"].partition(":")


def die_at(owner, attribute, after=False):
    """Kill the process before or after the numbered call."""
    real, calls = getattr(owner, attribute), itertools.count()

    def die():
        if next(calls) == int(number):
            os.kill(os.getpid(), signal.SIGKILL)

    def before_call(*arguments):
        die()
        return real(*arguments)

    async def after_call(*arguments):
        result = await real(*arguments)
        die()
        return result

    setattr(owner, attribute, after_call if after else before_call)


if name == "checkpoint":  # Between its writes, or its deletes.
    die_at(checkpoints, "_key")
elif name == "swap":
    die_at(WorkerState, "swap")
elif name == "append":
    die_at(Outbox, "append", after=True)
elif name == "publish":
    die_at(Outbox, "publish", after=True)
elif name == "publish-in-stop":  # The first predictions fail, once the worker has begun to stop.
    real_publish, failures = Outbox.publish, [KafkaTimeoutError()]

    async def fail_once(outbox, topic, messages):
        if topic == "predictions" and messages and failures:
            os.kill(os.getpid(), signal.SIGTERM)
            await asyncio.sleep(0.5)
            raise failures.pop()
        await real_publish(outbox, topic, messages)

    Outbox.publish = fail_once
elif name == "clock":  # The machine's clock is a day ahead while the file `clock-jump` exists.
    real_time, real_ns = time.time, time.time_ns
    time.time = lambda: real_time() + 86_400 * os.path.exists("clock-jump")  # noqa: PTH110
    time.time_ns = lambda: real_ns() + 86_400 * 10**9 * os.path.exists("clock-jump")  # noqa: PTH110
elif name == "snapshots":
    checkpoint_writer._SNAPSHOT_EVENTS = 0
elif name == "deaf":
    Intake.take = lambda *_: asyncio.Event().wait()
elif name == "no-offsets":  # Keep the state without its offsets, as stock Faust does.
    real_checkpoint = WorkerState.checkpoint

    def without_offsets(state):
        checkpoint = real_checkpoint(state)
        head = checkpoint.head
        head.offset, head.watermark = 0, state.manifest.first_watermark()
        head.counted = head.watermark.time
        return checkpoint

    WorkerState.checkpoint = without_offsets
