"""Time one worker beside its peers, on the same broker and the same filled topics.

make bench ARGS="--events 3000000"
"""

import argparse
import asyncio
import json
import math
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from msgspec.structs import replace

from benchmarks.timing import WILLBUY, Run, time_drain, visit_ids, willbuy
from willbuy.demo.broker import VERSION, LocalBroker
from willbuy.demo.generate import generate
from willbuy.ingest.files.reader import Log, read_log
from willbuy.schemas.events import BUY
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, format_instant
from willbuy.stream.replay.period import period_filter
from willbuy.stream.replay.send import replay
from willbuy.stream.session_log.manifest import LOG_TOPIC

PROGRAMS = {
    "willbuy": "willbuy: visits, counts, predictions",
    "streams": "Kafka Streams: visits only",
    "aiokafka": "aiokafka: read and decode only",
    "quix": "Quix Streams: visits only",
    "faust": "Plain Faust: visits only",
}
EVENTS_A_SESSION = 3.6  # a little under the generator's, so that the size asked for is reached


@dataclass(frozen=True)
class Input:
    """Filled topics, and what must come of them."""

    settings: Settings
    events: int
    clicks: int
    ids: set[str]


def fill(settings: Settings, log: Log, start: int, stop: int) -> Input:
    events = asyncio.run(replay(settings, log, start=start, stop=stop)).total
    keep = period_filter(log.chunks(), settings.timeout_ms, start, stop)
    clicks = sum(int((keep(frame)["kind"] != BUY).sum()) for frame in log.frames())
    return Input(settings, events, clicks, visit_ids(log, settings.timeout_ms, start, stop))


def run_once(program: str, given: Input, number: int, folder: Path, copies: int = 1) -> Run:
    """Run with new outputs and empty state, on the input that all runs share."""
    own = replace(given.settings, topic_prefix=f"{given.settings.topic_prefix}{program}-{number}-")
    clicks, buys = given.settings.topic("clicks"), given.settings.topic("buys")
    scratch, events, ids, signs = folder / own.topic("run"), given.clicks, given.ids, "predictions"
    if program == "willbuy":
        shutil.copytree(folder / "home", scratch)
        reading = replace(own, home=str(scratch), clicks_topic=clicks, buys_topic=buys)
        command = willbuy(reading, "worker", "--port=0")
        events, signs = given.events, LOG_TOPIC
    else:
        command = [sys.executable, "-m", f"benchmarks.peers.with_{program}", own.brokers]
        command += [clicks, buys, own.topic("predictions"), str(scratch), str(own.partitions)]
        if program == "aiokafka":
            events, ids = given.events, {"0", str(given.events)}
    run = asyncio.run(time_drain(command, own, signs, events, ids, folder / "output.log", copies))
    shutil.rmtree(scratch, ignore_errors=True)
    say(f"{program}, run {number}: {run.events_a_second:,.0f} events a second")
    return run


def measure(options: argparse.Namespace, folder: Path) -> dict[str, dict]:
    say("Generating a shop: the first half to train on, the second to drain")
    generate(folder / "shop", math.ceil(2 * options.events / EVENTS_A_SESSION), options.seed)
    log = read_log([folder / "shop"], Settings())
    times = np.concatenate([frame["ts"].to_numpy() for frame in log.frames()])
    middle, *later = times[len(times) // 2 :: options.faust_events][:2].tolist()
    if "willbuy" in options.programs:
        retrain = ["retrain", folder / "shop", "--until", format_instant(middle)]
        subprocess.run([*WILLBUY, *retrain, "--home", folder / "home"], check=True)

    with LocalBroker(folder / "kafka") as broker:
        settings = Settings(brokers=broker.address, partitions=options.partitions)
        inputs = dict.fromkeys(options.programs, fill(settings, log, middle, MAX_TIME))
        if later and "faust" in inputs:
            inputs["faust"] = fill(replace(settings, topic_prefix="part-"), log, middle, later[0])
        # In turns, so that a slow spell of the machine does not fall on one program.
        rounds = [
            {program: run_once(program, given, number, folder) for program, given in inputs.items()}
            for number in range(1, options.runs + 1)
        ]
    results = {}
    for program, given in inputs.items():
        runs = [asdict(each[program]) for each in rounds]
        medians = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        results[program] = {"events": given.events, **medians, "runs": runs}
    if ours := results.get("willbuy"):
        for result in results.values():
            result["willbuy_ratio"] = ours["events_a_second"] / result["events_a_second"]
    return results


def print_table(results: dict[str, dict]) -> None:
    print("| Program | Events | A second | A CPU second | Peak MB | willbuy's rate to it |")
    print("|---|--:|--:|--:|--:|--:|")
    for program, result in results.items():
        names = ("events", "events_a_second", "events_a_cpu_second", "peak_megabytes")
        figures = " | ".join(f"{result[name]:,.0f}" for name in names)
        ratio = f"{result['willbuy_ratio']:.2f}×" if "willbuy_ratio" in result else ""
        print(f"| {PROGRAMS[program]} | {figures} | {ratio} |")


def draw(results: dict[str, dict], path: Path) -> None:
    order = sorted(results, key=lambda program: results[program]["events_a_second"])
    figure = Figure((8, 1 + len(order) / 2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [PROGRAMS[program] for program in order],
        [results[program]["events_a_second"] for program in order],
        color=["#1769aa" if program == "willbuy" else "#b4bcc4" for program in order],
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=4)
    axes.set_title("Events a second, one process", loc="left")
    axes.set_xticks([])
    axes.margins(x=0.15)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.hashsalt": "willbuy"}):
        figure.savefig(path, metadata={"Date": None})


def say(text: str) -> None:
    print(text, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=3_000_000, help="to drain, and to train on")
    parser.add_argument("--faust-events", type=int, default=150_000, help="plain Faust's share")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--partitions", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("WILLBUY_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="willbuy-bench-") as folder:
        results = measure(options, Path(folder))

    packages = ("willbuy", "aiokafka", "quixstreams", "faust-streaming")
    setup = {name: version(name) for name in packages}
    setup |= {"kafka": VERSION, "python": platform.python_version(), "cores": os.cpu_count()}
    setup |= {"platform": platform.platform(), "partitions": options.partitions}
    options.out.mkdir(parents=True, exist_ok=True)
    report = json.dumps({"setup": setup, "results": results}, indent=2)
    (options.out / "throughput.json").write_text(report + "\n")
    draw(results, options.out / "throughput.svg")
    print_table(results)
    say(f"Every output was complete. The figures and a chart are in {options.out}.")


if __name__ == "__main__":
    main()
