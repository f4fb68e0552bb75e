"""What the demo does. The worker and the second retrain are the real commands, as processes."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, suppress
from pathlib import Path

import msgspec
import numpy as np

from willbuy.demo.broker import LocalBroker
from willbuy.demo.live_shop import LiveShop
from willbuy.demo.traffic import repeated, send_live
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.ingest.files.reader import Log, read_log
from willbuy.offline.evaluation.evaluate import evaluate
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.messages import Prediction
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MINUTE, SECOND, format_instant, parse_instant, wall_clock
from willbuy.storage.registry import Registry
from willbuy.stream.kafka.tail import tail
from willbuy.stream.replay.encoding import encode
from willbuy.stream.replay.send import Progress, replay

_REPLAY_SECONDS = 15
_MAX_EVENTS_A_SECOND = 100_000
_RETRAIN_AT, _SWAP_BY = 0.3, 0.75  # shares of the replay


def tour(theirs: Settings, data: list[Path], port: int, folder: Path, *, goes_on: bool) -> None:
    """Run the demo up to its summary and, if it `goes_on`, keep its shop running until Ctrl-C."""
    home, now = str(folder / "home"), wall_clock()
    with ExitStack() as stack:
        broker = LocalBroker(folder / "kafka")
        stack.callback(broker.stop)
        _say("Starting Kafka. The first run also fetches it and compiles the engine.")
        starting = stack.enter_context(ThreadPoolExecutor()).submit(broker.start)
        # Of the user's settings, only those that say how to read their files apply.
        reading = msgspec.structs.replace(theirs, home=home) if data else Settings(home=home)
        # Live traffic begins in the past, so that visits are open and ending from the start.
        live_since = now - 2 * reading.timeout_ms
        logs, shop = data or [folder / "shop.jsonl"], None
        if not data:
            _say("Generating a shop with returning visitors, carts and prices.")
            shop = LiveShop(now)
            past = shop.past(live_since - reading.timeout_ms - MINUTE)  # A replay ends all visits.
            logs[0].write_bytes(b"\n".join(encode(past, "clicks")))
        log = read_log(logs, reading)
        split, visits = _halfway(log, reading)
        _say(f"Training on the visits before {format_instant(split)[:19]}.")
        first = Registry(reading).promote(retrain(reading, logs, until=split).version)

        starting.result()
        own = {"home": home, "brokers": broker.address, "timeout": reading.timeout}
        settings = Settings(**own, carts=reading.carts)  # type: ignore[arg-type]
        flags = [f"--{name}={value}" for name, value in own.items()]
        flags.append("--patience=20m")  # The replay waits for the retrain, and is not interrupted.
        flags.append("--carts" if reading.carts else "--no-carts")

        def start(*arguments: str) -> _Command:
            return stack.enter_context(_Command([*arguments, *flags], folder))

        worker = start("worker", f"--port={port}")
        dashboard = worker.wait_for(r"Dashboard: (\S+)")
        worker.wait_for("(Ready)")
        _say(f"A worker serves {first}. Watch it at {dashboard}")

        swap, began = _Swap(settings, worker, start), time.monotonic()
        seconds = max(_REPLAY_SECONDS, log.size / 2 / _MAX_EVENTS_A_SECOND)
        speed = max(log.last - split, 1) / SECOND / seconds
        _say(f"Replaying the rest through Kafka, at {speed:,.0f} times real time.")
        sent = asyncio.run(replay(settings, log, speed=speed, start=split, on_progress=swap.follow))
        rate = sent.total / (time.monotonic() - began - swap.waited)
        models = asyncio.run(_save(settings, visits, folder / "predictions.jsonl", worker))
        found = evaluate(folder / "predictions.jsonl", logs, reading)

        auc = "undefined" if found.auc is None else f"{found.auc:.3f}"
        served = ", ".join(f"{count:,} by {name}" for name, count in sorted(models.items()))
        print(
            f"\nEvents    {sent.total:,}, at {rate:,.0f} events a second (paced, to be watched)"
            f"\nVisits    {visits:,}, each with one prediction; {found.buyers:,} bought"
            f"\nAUC       {auc}{'' if data else ' (generated data: it proves nothing)'}"
            f"\nScore     {found.score:,.1f} of a best possible {found.max_score:,.1f}"
            f"\nSwap      {first} to {swap.version} in {swap.seconds:.1f} s, with no restart; "
            f"predictions: {served}",
            flush=True,
        )
        if goes_on:
            _say(
                f"\nThe shop now runs in real time until Ctrl-C. Watch it at {dashboard}\n"
                f"Or try: willbuy status {shlex.join(flags)}"
            )
            frames = shop.future(live_since) if shop else repeated(log, split, live_since)
            with suppress(KeyboardInterrupt):
                asyncio.run(send_live(settings, frames, worker.check))


def _say(line: str) -> None:
    print(line, flush=True)


def _halfway(log: Log, settings: Settings) -> tuple[int, int]:
    """Give the time that splits the visits in two, and how many come from then on."""
    steps = finish_all(log.chunks(), Sessions(settings.timeout_ms))
    lasts = np.concatenate([step.visits.spans["last"] for step in steps])
    split = int(lasts[len(lasts) // 2]) if len(lasts) else log.first
    return split, int(np.count_nonzero(lasts >= split))


class _Command(subprocess.Popen[bytes]):
    """A willbuy command that sees none of the user's settings."""

    def __init__(self, arguments: list[str], folder: Path) -> None:
        self._log = folder / f"{arguments[0]}.log"
        env = {name: value for name, value in os.environ.items() if not name.startswith("WILLBUY_")}
        with self._log.open("wb") as output:
            super().__init__(
                [sys.executable, "-m", "willbuy", *arguments],
                stdout=output,
                stderr=output,
                cwd=folder,
                env=env,
                start_new_session=True,  # Ctrl-C is for the demo, which stops things in order.
            )

    def __exit__(self, *_: object) -> None:
        self.terminate()
        self.wait()

    def wait_for(self, pattern: str) -> str:
        while True:
            has_ended = self.poll() is not None
            if match := re.search(pattern, self._log.read_text(errors="replace")):
                return match[1]
            if has_ended:
                raise self.failure()
            time.sleep(0.05)

    def check(self) -> None:
        if self.poll() is not None:
            raise self.failure()

    def failure(self) -> WillbuyError:
        said = self._log.read_text(errors="replace").strip().rpartition("willbuy: ")[2]
        return WillbuyError(f"The demo's {self._log.stem} stopped: {said}")


class _Swap:
    """Retrain from the stream part of the way through the replay, and swap before it ends."""

    def __init__(
        self, settings: Settings, worker: _Command, start: Callable[..., _Command]
    ) -> None:
        self._registry, self._worker, self._start = Registry(settings), worker, start
        self._retrain: _Command | None = None
        self.version, self.seconds, self.waited = "", 0.0, 0.0

    def follow(self, at: Progress) -> None:
        if not self._retrain and at.sent >= at.total * _RETRAIN_AT:
            _say("Retraining on what the stream has finished so far.")
            self._retrain = self._start("retrain")
        if self._retrain and not self.version:
            began = time.monotonic()
            if self._retrain.poll() is not None or at.sent >= at.total * _SWAP_BY:
                self._swap(self._retrain)
            self.waited += time.monotonic() - began

    def _swap(self, retraining: _Command) -> None:
        self.version = retraining.wait_for(r"(v\d+) (?:is now|was published)")
        if self._registry.pointer().current != self.version:
            _say(f"The gate refused {self.version}. The demo promotes it, to show a swap.")
            self._registry.promote(self.version)
        served = self._worker.wait_for(rf"(\S+) Serving model {self.version}\.")
        self.seconds = (parse_instant(served) - self._registry.pointer().changed) / SECOND
        _say(f"The worker now serves {self.version}.")


async def _save(settings: Settings, visits: int, path: Path, worker: _Command) -> Counter[str]:
    """Write the predictions to a file once all are there, and count them by model."""
    models: Counter[str] = Counter()
    decode = msgspec.json.Decoder(Prediction).decode
    with path.open("wb") as file:
        async with aclosing(tail(settings, "predictions")) as batches:
            while models.total() < visits:
                try:
                    messages = await asyncio.wait_for(anext(batches), 120)
                except TimeoutError:
                    raise worker.failure() from None
                file.writelines(message + b"\n" for message in messages)
                models.update(decode(message).model for message in messages)
    return models
