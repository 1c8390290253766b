"""The demo's three parts: the service and the replay on threads of their own, and the view on this one."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from queue import SimpleQueue

import click

from driftline.models.base.protocol import Learner
from driftline.pipeline.cli.demo_pattern import pattern_summary
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.core.status import Observer, PartitionReport
from driftline.pipeline.datasets.arrivals import Arrival, Arrivals
from driftline.pipeline.devbroker.choice import Broker, any_broker
from driftline.pipeline.kafka.service.loop import Service
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.tools.replay import Replayed, replay
from driftline.pipeline.kafka.topics.names import Topics
from driftline.pipeline.report.live import summary, watching
from driftline.pipeline.report.timeline import Timeline
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping

CHUNK_ROWS = 100
_FRAME_SECONDS = 0.1
_TOPICS = Topics.of("demo")
_BROKEN_ROWS = range(14_000, 15_500)


def with_broken_input(arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
    """For a while the last feature is 100 times too large, as if its producer sent cents for euros."""
    first = 0
    for arrival in arrivals:
        if first in _BROKEN_ROWS:
            values = arrival.examples.values.copy()
            values[:, -1] *= 100
            examples = replace(arrival.examples, values=values)
            arrival = replace(
                arrival, features=replace(arrival.features, rows=examples.rows()), examples=examples
            )
        first += len(arrival.features)
        yield arrival


class DemoRun(Observer):
    def __init__(
        self, arrivals: Arrivals, learner: Learner, settings: ServiceSettings, rate: float, break_input: bool
    ) -> None:
        self._break_input = break_input
        self.timeline = Timeline(learner.name)
        self._arrivals, self._learner, self._settings, self._rate = arrivals, learner, settings, rate
        self._reports: SimpleQueue[PartitionReport] = SimpleQueue()
        self._latest: PartitionReport | None = None
        self._stopping = threading.Event()
        self._broker: Broker | None = None
        self._is_interrupted = False
        self._pattern_summary = ""

    def reported(self, report: PartitionReport) -> None:
        if report.status.partition == 0:  # the built-in cluster has others, which stay empty
            self._latest = report
            self._reports.put(report)

    def interrupt(self) -> None:
        """For a signal handler. The flag is there because the compiler can swallow the exception."""
        self._is_interrupted = True
        raise KeyboardInterrupt

    def run(self) -> None:
        """Returns when every message is accounted for, or on an interrupt. Either way it leaves nothing."""
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            click.echo(f"Preparing {self._learner.name}; the first run compiles it", err=True)
            compile_kernels(self._learner)
            if self._is_interrupted:
                return
            click.echo("Starting a broker; the first run fetches it", err=True)
            self._broker = broker = stack.enter_context(any_broker(_TOPICS))
            click.echo(f"Using {broker.description}, at {broker.cluster.bootstrap_servers}", err=True)

            service = Service(broker.cluster, _TOPICS, Codec("avro"), self._settings, self)
            threads = stack.enter_context(ThreadPoolExecutor(2))
            stack.callback(service.stop)
            stack.callback(self._stopping.set)
            self._watch(threads.submit(service.run), threads.submit(self._replay, broker))
            # The built-in cluster keeps too few messages to read them back.
            if self._arrivals.name == "payments" and broker.max_backlog_values == math.inf:
                seed = self._settings.learner.seed
                self._pattern_summary = pattern_summary(broker.cluster, _TOPICS.predictions, seed)

    def summary(self) -> str:
        if self._latest is None or self._broker is None:
            return "Stopped before the first row."
        text = "\n".join(
            filter(None, (summary(self._latest, self._broker.description), self._pattern_summary))
        )
        return f"Stopped early.\n{text}" if self._is_interrupted else text

    def _watch(self, serving: Future[None], replaying: Future[Replayed]) -> None:
        title = f"{self._learner.name} on {self._arrivals.name}"
        accounted = 0
        with watching(title, self._arrivals.total_rows, self.timeline) as show:
            while not (self._is_interrupted or serving.done()):
                if replaying.done() and accounted >= replaying.result().rows + replaying.result().labels:
                    return
                time.sleep(_FRAME_SECONDS)
                if reports := [self._reports.get() for _ in range(self._reports.qsize())]:
                    for report in reports:
                        self.timeline.record(report.status, report.events)
                    show(reports[-1].status, [event for report in reports for event in report.events])
                    accounted = _messages_accounted_for(reports[-1])
        if serving.done():
            serving.result()  # raises what stopped it

    def _replay(self, broker: Broker) -> Replayed:
        while self._latest is None and not self._stopping.wait(0.01):  # the service makes the topics
            pass
        arrivals = self._held_back(broker.max_backlog_values)
        codec = Codec("avro", FieldMapping(target=self._learner.target))
        return replay(broker.cluster, _TOPICS, codec, arrivals, rate=self._rate, stop=self._stopping)

    def _held_back(self, max_backlog_values: float) -> Iterator[Arrival]:
        """The arrivals, but never further ahead of the service than the broker can hold."""
        rows = values = 0
        for arrival in with_broken_input(self._arrivals) if self._break_input else self._arrivals:
            rows += len(arrival.features)
            values += len(arrival.features.rows.values)
            yield arrival
            # A message's own bytes count as ten values.
            allowed = max_backlog_values * rows / (values + 10 * rows or 1)
            while self._latest and rows - self._latest.status.predictions > allowed:
                if self._stopping.wait(0.01):
                    return


def _messages_accounted_for(report: PartitionReport) -> int:
    status = report.status
    used = status.predictions + sum(status.labels.values()) + status.pending_labels
    return used + sum(report.dead_letters.values()) + report.skipped_offsets
