"""Real Apache Kafka on this machine's JVM: one KRaft node on loopback, for demos and tests."""

import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.devbroker.jars import KafkaUnavailableError, kafka_jars

HOST = "127.0.0.1"
_START_SECONDS = 180
_STOP_SECONDS = 30

ONE_NODE = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    # One node holds every replica.
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 2,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # React in seconds where a cluster would take minutes.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1_000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1_000,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 5_000,
    "log.initial.task.delay.ms": 1_000,
    "log.retention.check.interval.ms": 5_000,
    "log.cleaner.backoff.ms": 1_000,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}

_JVM_FLAGS = (
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.io.tmpdir=.",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)
READY_LINE = "Kafka Server started"

# Its input closes when this process ends, for any reason. Then it kills the JVM and removes any temporary folder.
_WATCHDOG = """\
import contextlib, os, shutil, sys, time
sys.stdin.read()
with contextlib.suppress(ProcessLookupError):
    os.kill(int(sys.argv[1]), 9)
for folder in sys.argv[2:]:
    time.sleep(0.5)
    shutil.rmtree(folder, ignore_errors=True)
"""


class LocalBroker:
    """A broker that runs inside a `with` block. After `stop` or `kill`, `start` keeps its data and port.

    With no `data_dir` the data is temporary. `properties` override Kafka's settings; in their values,
    `{port}` and `{controller_port}` stand for the ports, for those who set `listeners`.
    """

    def __init__(
        self,
        port: int | None = None,
        data_dir: Path | None = None,
        properties: Mapping[str, object] = {},
        cluster_id: str | None = None,
    ) -> None:
        self.port = port or claim_port(0)
        self.bootstrap_servers = f"{HOST}:{self.port}"
        self._temporary = data_dir is None
        self._folder = Path(data_dir or tempfile.mkdtemp(prefix="driftline-broker-")).absolute()
        self._properties, self._cluster_id = properties, cluster_id or new_cluster_id()
        self._properties_file = self._folder / "kafka-local.properties"
        self._log_file = self._folder / "kafka-local.log"
        self._lock = FileLock(self._folder / "kafka-local.lock", blocking=False, thread_local=False)
        self._processes: list[subprocess.Popen[bytes]] = []  # the JVM, then its watchdog

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self._temporary:
            self.kill()
            shutil.rmtree(self._folder, ignore_errors=True)
        else:
            self.stop()

    @property
    def pid(self) -> int | None:
        """The JVM's, while it runs."""
        return next((jvm.pid for jvm in self._processes[:1] if jvm.poll() is None), None)

    def start(self) -> None:
        """Return once the broker takes requests."""
        self.launch()
        self.await_ready()

    def launch(self) -> None:
        """Start without waiting, as the nodes of a cluster must: none is ready until most of them run."""
        self._end_processes()
        claim_port(self.port)
        java = java_command()
        self._take_folder()
        self._write_properties()
        if not (self._folder / "kafka-data" / "meta.properties").exists():
            self._format(java)
        self._run_jvm(*java, "kafka.Kafka", self._properties_file.name)

    def await_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while READY_LINE not in self._log():
            if self.pid is None or time.monotonic() > deadline:
                raise self._failure("Apache Kafka did not start")
            time.sleep(0.05)

    def wait(self) -> None:
        """Block for as long as the broker runs. It is an error for it to end by itself."""
        self._processes[0].wait()
        raise self._failure("Apache Kafka stopped")

    def stop(self) -> None:
        """Shut down cleanly."""
        try:
            for jvm in self._processes[:1]:
                jvm.terminate()
                jvm.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        """End at once, as in a crash."""
        self._end_processes()
        self._lock.release(force=True)

    def freeze(self) -> None:
        """Stop answering while connections stay open, as in a long pause or on a stalled disk."""
        self._processes[0].send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._processes[0].send_signal(signal.SIGCONT)

    def _end_processes(self) -> None:
        for process in self._processes:
            process.kill()
        while self._processes:
            with self._processes.pop():  # closes its pipe, and waits
                pass

    def _take_folder(self) -> None:
        # Kafka's own lock comes too late: by then a second broker has written to the metadata log.
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except OSError as error:
            cause = "another broker is using it" if isinstance(error, Timeout) else error.strerror
            raise BadInputError(
                f"Cannot keep data in {self._folder}: {cause}. Choose another --data-dir."
            ) from error

    def _write_properties(self) -> None:
        properties = {
            **ONE_NODE,
            "log.dirs": "kafka-data",
            "listeners": f"PLAINTEXT://{HOST}:{{port}},CONTROLLER://{HOST}:{{controller_port}}",
            "controller.quorum.voters": f"1@{HOST}:{{controller_port}}",
            **self._properties,
        }
        text = "".join(f"{name}={value}\n" for name, value in properties.items())
        text = text.replace("{port}", str(self.port)).replace("{controller_port}", str(claim_port(0)))
        self._properties_file.write_text(text.replace("\\", "\\\\"))

    def _format(self, java: list[str]) -> None:
        arguments = ["format", f"--cluster-id={self._cluster_id}", f"--config={self._properties_file.name}"]
        if self._run_jvm(*java, "kafka.tools.StorageTool", *arguments).wait():
            raise self._failure("Apache Kafka could not format its data folder")
        self._end_processes()

    def _run_jvm(self, *command: str) -> subprocess.Popen[bytes]:
        # In sessions of their own, so that Ctrl-C reaches us alone and clients can close before the broker.
        with self._log_file.open("wb") as log:
            jvm = subprocess.Popen(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(jvm)
        watchdog = [sys.executable, "-I", "-c", _WATCHDOG, str(jvm.pid)]
        watchdog += [str(self._folder)] if self._temporary else []
        self._processes.append(subprocess.Popen(watchdog, stdin=subprocess.PIPE, start_new_session=True))
        return jvm

    def _log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def _failure(self, what: str) -> DriftlineError:
        self.kill()
        log = self._log()
        if "UnsupportedClassVersionError" in log:
            return KafkaUnavailableError(
                "The `java` on PATH is too old for Apache Kafka. Install Java 17 or later."
            )
        lines = [line for line in log.splitlines() if line and not line[0].isspace()]
        return DriftlineError("\n  ".join([f"{what}. Its log ends:", *lines[-4:]]))


def new_cluster_id(seed: uuid.UUID | None = None) -> str:
    return urlsafe_b64encode((seed or uuid.uuid4()).bytes).decode().rstrip("=")


def java_command() -> list[str]:
    java = shutil.which("java")
    if java is None:
        raise KafkaUnavailableError(
            "Apache Kafka needs Java 17 or later, and `java` is not on PATH. "
            "Install it, such as with `apt install default-jre-headless` or `brew install openjdk`."
        )
    return [java, *_JVM_FLAGS, "-cp", str(kafka_jars() / "*")]


def claim_port(port: int) -> int:
    """Check that `port` is free, or find a free one for 0."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise BadInputError(
            f"Port {port} is taken or reserved. Stop what listens there, or choose another with --port."
        ) from error
