"""Time `willbuy replay` on a generated shop, from raw files to the last commit.

python benchmarks/replay.py --sessions 9249729
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from willbuy.stream.broker import LocalBroker

WILLBUY = [sys.executable, "-m", "willbuy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", default="1000000")
    parser.add_argument("--partitions", default="4")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, LocalBroker(Path(folder, "kafka")) as broker:
        shop = Path(folder, "shop")
        subprocess.run([*WILLBUY, "generate", shop, "--sessions", options.sessions], check=True)
        flags = ["--brokers", broker.address, "--partitions", options.partitions]
        start = time.perf_counter()
        with subprocess.Popen([*WILLBUY, "replay", shop, *flags], stdout=subprocess.PIPE) as replay:
            _, status, usage = os.wait4(replay.pid, 0)
            seconds = time.perf_counter() - start
            if status:
                sys.exit("The replay failed.")
            events = int(replay.stdout.read().split()[1].replace(b",", b""))
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{events:,} events in {seconds:.1f} s, reading included, with {peak:.2f} GB at the peak")
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{events / seconds:,.0f} events a second, {events / cpu:,.0f} a CPU second")


if __name__ == "__main__":
    main()
