"""Observes the service's loop: answers /metrics, /healthz and /readyz, and logs what the monitors find."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from socketserver import ThreadingTCPServer
from typing import TypeVar

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from driftline.models.errors import BadInputError
from driftline.pipeline.core.status import Observer, PartitionReport, SharedModelStatus
from driftline.pipeline.observe import metrics
from driftline.pipeline.observe.families import Histogram
from driftline.pipeline.observe.status_log import StatusLog

log = logging.getLogger(__name__)

STALL_SECONDS = 120

Value = TypeVar("Value")


class Exporter(Observer, Collector):
    """The loop only stores what it is told. Requests are answered on other threads, from copies."""

    def __init__(self, stream: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream = stream
        self._clock = clock
        self._last_turn = clock()
        self._waiting: tuple[str, float] | None = None  # for what, and since when
        self._shared_model: SharedModelStatus | None = None
        self._log = StatusLog(clock)
        self._instance = metrics.Instance()
        self._reports: dict[int, PartitionReport] = {}
        self._lags: dict[int, Mapping[str, float]] = {}
        self._latencies: dict[int, Histogram] = {}

    def turned(self, ready: bool) -> None:
        self._last_turn = self._clock()
        self._instance.ready = ready
        self._log.check()

    def waiting(self, what: str | None) -> None:
        earlier = self._waiting
        if earlier is None or earlier[0] != what:
            self._waiting = None if what is None else (what, self._clock())

    def reported(self, report: PartitionReport) -> None:
        partition = report.status.partition
        self._latencies[partition] = self._latencies.get(partition, Histogram()).plus(report.latencies)
        self._reports[partition] = report
        self._log.reported(report)

    def lagged(self, partition: int, features: int, labels: int) -> None:
        self._lags[partition] = {"features": features, "labels": labels}

    def shared_model(self, status: SharedModelStatus) -> None:
        self._shared_model = status

    def released(self, partition: int) -> None:
        for held in (self._reports, self._lags, self._latencies):
            held.pop(partition, None)
        self._log.released(partition)

    def restored(self, partition: int, seconds: float) -> None:
        self._instance.restores = self._instance.restores.plus([seconds])

    def committed(self, seconds: float) -> None:
        self._instance.commits = self._instance.commits.plus([seconds])

    def aborted(self) -> None:
        self._instance.aborts += 1

    def summary(self) -> str:
        """What this process did. Findings that are still open are logged."""
        return self._log.finish()

    def collect(self) -> Iterator[Family]:
        instance = replace(self._instance, ready=not self._why_unready())
        for of_instance in metrics.INSTANCE_METRICS:
            yield from of_instance.family([({"stream": self._stream}, instance)])
        if self._why_unhealthy():
            return  # its partitions will have gone to others, whose series these would contradict
        if shared_model := self._shared_model:
            for of_model in metrics.SHARED_MODEL_METRICS:
                yield from of_model.family([({"stream": self._stream}, shared_model)])
        reports = self._labelled(self._reports)
        statuses = [(labels, report.status) for labels, report in reports]
        for of_status in metrics.STATUS_METRICS:
            yield from of_status.family(statuses)
        for of_report in metrics.REPORT_METRICS:
            yield from of_report.family(reports)
        yield from metrics.LAG.family(self._labelled(self._lags))
        yield from metrics.LATENCY.family(self._labelled(self._latencies))

    @contextmanager
    def serving(self, host: str, port: int) -> Iterator[int]:
        """Answer HTTP requests meanwhile. Yields the port, which for 0 is a free one."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        probes = {"/healthz": self._why_unhealthy, "/readyz": self._why_unready}
        try:
            server = _Server(
                host, port, type("Handler", (_Handler,), {"registry": registry, "probes": probes})
            )
        except (OSError, UnicodeError) as error:
            raise BadInputError(
                f"Cannot serve metrics on {host}:{port}: {error}. "
                "Choose another --metrics-port (0 picks a free one) or --metrics-host."
            ) from error
        with server:
            threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
            try:
                yield server.server_address[1]
            finally:
                server.shutdown()

    def _labelled(self, values: dict[int, Value]) -> list[tuple[dict[str, str], Value]]:
        return [
            ({"stream": self._stream, "partition": str(partition)}, value)
            for partition, value in sorted(values.copy().items())
        ]

    def _why_unhealthy(self) -> str | None:
        idle = self._clock() - self._last_turn
        if idle <= STALL_SECONDS:
            return None
        return "; ".join(filter(None, [f"the loop has not turned for {idle:.0f} s", self._awaited()]))

    def _why_unready(self) -> str | None:
        if self._instance.ready:
            return self._why_unhealthy()
        return self._awaited() or "joining the group or restoring partitions"

    def _awaited(self) -> str | None:
        waiting = self._waiting
        return waiting and f"waiting for {waiting[0]}, {self._clock() - waiting[1]:.0f} s so far"


class _Handler(MetricsHandler):
    timeout = 10
    probes: Mapping[str, Callable[[], str | None]]

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            super().do_GET()
        elif path not in self.probes:
            self._answer(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")
        elif problem := self.probes[path]():
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, problem)
        else:
            self._answer(HTTPStatus.OK, "ok")

    def _answer(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, handler: type[_Handler]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), handler)

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("A request for metrics failed", exc_info=True)  # usually a client that hung up
