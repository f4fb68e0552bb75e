"""Run rounds of retraining for ever, each in a process of its own.

So a round's memory goes back to the system, and neither a crash nor a hang stops the next one.
"""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import SECOND, format_instant, parse_duration, wall_clock
from willbuy.storage.rounds import Result, record_round


def repeat(
    settings: Settings, every: int, work: Callable[[], Result], say: Callable[[str], None]
) -> NoReturn:
    """Start `work` now and then `every` milliseconds, but never before the last round has ended."""
    while True:
        due = time.monotonic() + every / SECOND
        result = _apart(work, settings.round_limit)
        try:
            record_round(settings, result, every)
        except (WillbuyError, OSError) as error:
            say(f"The round could not be recorded: {error}")
        now, version = format_instant(wall_clock()), result.version or "round"
        say(f"{now} {version} {result.outcome}. {result.why}")
        time.sleep(max(due - time.monotonic(), 0))


def _apart(work: Callable[[], Result], limit: str) -> Result:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(work, theirs))
    try:
        with theirs:
            process.start()
        deadline = time.monotonic() + parse_duration(limit) / SECOND
        while not ours.poll(1):
            if time.monotonic() > deadline:
                advice = "If a round needs that long, raise --round-limit."
                return Result("failed", f"It was stopped after {limit}. {advice}")
        result: Result = ours.recv()
        return result
    except EOFError:
        process.join()
        hint = " It may have run out of memory." if process.exitcode == -signal.SIGKILL else ""
        return Result("failed", f"Its process ended with code {process.exitcode}.{hint}")
    except OSError as error:
        return Result("failed", f"Its process could not run: {error}")
    finally:
        ours.close()
        if process.is_alive():
            process.kill()  # Each of a round's writes is whole or absent.
            process.join()


def _report(work: Callable[[], Result], parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends this process.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        parent.send(work())
    except (WillbuyError, OSError) as error:
        parent.send(Result("failed", str(error)))
    except Exception as error:
        traceback.print_exc()
        parent.send(Result("failed", repr(error)))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
