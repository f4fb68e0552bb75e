"""A real one-node Apache Kafka on loopback, for the demo, the tests and first steps."""

import os
import re
import shutil
import socket
import subprocess
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from willbuy.demo.kafka_jars import VERSION, kafka_jars
from willbuy.schemas.errors import WillbuyError

__all__ = ["HOST", "VERSION", "LocalBroker"]

HOST = "127.0.0.1"

_JVM = (
    "-Xmx768m",
    "-Xmn64m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # The optimising compiler would take a core for the first minute.
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)
_READY = "Kafka Server started"
_CONFIG = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "3000",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "log.cleaner.dedupe.buffer.size": str(16 << 20),
    "num.io.threads": "2",
    "num.network.threads": "2",
    # After a kill, the broker waits this long for its own former registration to lapse.
    "broker.session.timeout.ms": "4000",
    "broker.heartbeat.interval.ms": "500",
}
# Our end of stdin closes however we die, kill -9 included, and the process group then ends.
_DIE_WITH_PARENT = 'exec 3<&0; (read _ <&3; kill 0) & exec "$@"'


class LocalBroker:
    """Kafka in KRaft mode, with its data in `folder`. It never outlives this process.

    Port 0 takes a free one. Each of `protocols` (SSL, SASL_PLAINTEXT, SASL_SSL) adds a listener to
    `addresses`; `scram_users` maps names to passwords; `config` adds to Kafka's own settings.
    """

    def __init__(
        self,
        folder: Path,
        port: int = 0,
        *,
        protocols: Sequence[str] = (),
        scram_users: Mapping[str, str] | None = None,
        config: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self.log = self.folder / "kafka.log"
        self._ports = {"PLAINTEXT": port} | dict.fromkeys(protocols, 0)
        self._scram_users, self._config = scram_users or {}, config or {}
        self._lock = FileLock(self.folder / "lock", thread_local=False)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def addresses(self) -> dict[str, str]:
        return {protocol: f"{HOST}:{port}" for protocol, port in self._ports.items()}

    @property
    def address(self) -> str:
        return self.addresses["PLAINTEXT"]

    def start(self) -> None:
        """Return once clients can connect. After `stop`, the data and the ports are the same."""
        java = [_java(), *_JVM, "-cp", os.pathsep.join(map(str, kafka_jars()))]
        ports = _free_ports(self._ports | {"CONTROLLER": 0})
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise WillbuyError(
                f"Another broker is using {self.folder}. Stop it, or choose another --home."
            ) from None
        try:
            self._ports = {protocol: ports[protocol] for protocol in self._ports}
            self._launch(java, self._write_config(ports))
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Shut down cleanly, keeping the data."""
        if process := self._process:
            self._process = None
            process.terminate()
            try:
                process.communicate(timeout=30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._lock.release()

    def wait(self) -> None:
        """Block for as long as Kafka runs, and raise when it ends by itself."""
        if self._process:
            self._process.wait()
            raise self._failure("stopped")

    def _write_config(self, ports: Mapping[str, int]) -> Path:
        config = {
            **_CONFIG,
            "log.dirs": "data",  # Relative, so that no character of the folder needs escaping.
            "controller.quorum.voters": f"1@{HOST}:{ports['CONTROLLER']}",
            "listeners": ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items()),
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in self._ports)]
            ),
            **self._config,
        }
        path = self.folder / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in config.items()))
        return path

    def _launch(self, java: list[str], config: Path) -> None:
        with self.log.open("wb") as log:
            if not (self.folder / "data" / "meta.properties").exists():
                command = [*java, "kafka.tools.StorageTool", *self._format_arguments(config)]
                if subprocess.run(command, cwd=self.folder, stdout=log, stderr=log).returncode:
                    raise self._failure("could not format its data folder")
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _DIE_WITH_PARENT, "kafka", *java, "kafka.Kafka", config.name],
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + 180
        while _READY not in self.log.read_text(errors="replace"):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.05)

    def _format_arguments(self, config: Path) -> list[str]:
        cluster = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        return ["format", f"--cluster-id={cluster}", f"--config={config.name}"] + [
            f"--add-scram=SCRAM-SHA-{bits}=[name={name},password={password}]"
            for name, password in self._scram_users.items()
            for bits in (256, 512)
        ]

    def _failure(self, what: str) -> WillbuyError:
        return WillbuyError(
            f"Kafka {what}. See {self.log}; deleting {self.folder} starts afresh, with no topics."
        )


def _free_ports(wanted: Mapping[str, int]) -> dict[str, int]:
    """Check the ports that are given, and choose those that are 0."""
    ports = {}
    with ExitStack() as held:
        for name, port in wanted.items():
            try:
                server = held.enter_context(socket.create_server((HOST, port)))
            except OSError as error:
                raise WillbuyError(
                    f"Kafka cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
                    "Stop what uses it, or choose another with --port."
                ) from None
            ports[name] = server.getsockname()[1]
    return ports


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    found = (home and shutil.which("java", path=Path(home, "bin")), shutil.which("java"))
    for java in filter(None, found):
        banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) >= 17:
            return java
    raise WillbuyError(
        "The local Kafka needs Java 17 or newer, on the PATH or in JAVA_HOME. Install it with "
        "`apt install default-jre-headless` or `brew install openjdk`."
    )
