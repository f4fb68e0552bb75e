"""Run `willbuy` as a user would."""

import os
import subprocess
import sys
import time

import msgspec

from willbuy.schemas.settings import Settings


def until(condition, seconds=90):
    """Wait for a condition, and give its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def variables(settings):
    """Give the settings that differ from the defaults, as WILLBUY_* variables."""
    defaults = msgspec.structs.asdict(Settings())
    return {
        f"WILLBUY_{name.upper()}": value
        if isinstance(value, str)
        else msgspec.json.encode(value).decode()
        for name, value in msgspec.structs.asdict(settings).items()
        if value != defaults[name]
    }


class Running(subprocess.Popen):
    """A command in the background, with stdout and stderr in one file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as output:
            super().__init__(command, stdout=output, stderr=output, **options)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, text, seconds=90):
        until(lambda: text in self.output or self.poll() is not None, seconds)
        assert text in self.output, self.output

    def stop(self):
        """Send SIGTERM, and give the exit code."""
        self.terminate()
        return self.wait(60)


class Willbuy:
    """Runs commands in `folder`. Keywords change settings; `env` adds other variables."""

    def __init__(self, settings, folder):
        self.settings, self.folder, self._started = settings, folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()

    def __call__(self, *arguments, code=0, env=None, **changes):
        """Run to the end, and check the exit code and that there is no traceback."""
        command, options = self._call(arguments, env, changes)
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def start(self, *arguments, env=None, **changes):
        """Run in the background, at most until the test ends."""
        command, options = self._call(arguments, env, changes)
        log = self.folder / f"{arguments[0]}-{len(self._started)}.log"
        self._started.append(Running(command, log, **options))
        return self._started[-1]

    def _call(self, arguments, env, changes):
        own = variables(msgspec.structs.replace(self.settings, **changes))
        command = [sys.executable, "-m", "willbuy", *map(str, arguments)]
        return command, {"cwd": self.folder, "env": {**os.environ, **own, **(env or {})}}
