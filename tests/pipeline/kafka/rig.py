"""One stream on real Kafka, with the means to feed it, serve it and read it back."""

import json
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.status import Observer
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import end_offsets
from driftline.pipeline.kafka.service.clock import Clock
from driftline.pipeline.kafka.service.held import held_values
from driftline.pipeline.kafka.service.loop import Service
from driftline.pipeline.kafka.service.settings import ServiceSettings, group_of
from driftline.pipeline.kafka.tools.replay import create_inputs, replay
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic, partition_count
from driftline.schemas.codec import Codec
from tests.support import DRIFTLINE, ROOT, driftline, eventually

NOW = 1_767_225_600_000
# So that a dead instance is noticed in seconds.
QUICK = {"session.timeout.ms": "3000", "heartbeat.interval.ms": "200", "transaction.timeout.ms": "4000"}


def row(number, time=None):
    return {"id": f"r{number}", "features": [number % 7, number % 2], "event_time": NOW + (time or number)}


def label(number, time=None):
    return {"id": f"r{number}", "label": number % 2, "event_time": NOW + (time or number)}


class ManualClock(Clock):
    """Stands still, however slow the machine is. Each pause of the loop moves it by `step`."""

    def __init__(self):
        self.time, self.step, self._pauses = 0.0, 0.0, 0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time, self._pauses = self.time + self.step, self._pauses + 1
        time.sleep(0.002)  # lets the client's threads run

    def await_turns(self, count):
        until = self._pauses + count
        eventually(lambda: self._pauses >= until)


class Watcher(Observer):
    def __init__(self):
        self.waits = []
        self.reports, self.restores, self.aborts, self.ready = {}, 0, 0, False

    def turned(self, ready):
        self.ready = ready

    def waiting(self, what):
        self.waits.append(what)

    def reported(self, report):
        self.reports = self.reports | {report.status.partition: report}

    def released(self, partition):
        self.reports = {number: report for number, report in self.reports.items() if number != partition}

    def restored(self, partition, seconds):
        self.restores += 1

    def aborted(self):
        self.aborts += 1

    def total(self, figure):
        """The sum over partitions of an attribute of their status."""
        return sum(getattr(report.status, figure) for report in self.reports.values())

    @property
    def status(self):
        (report,) = self.reports.values()
        return report.status


class Rig:
    def __init__(self, address, logs, format="json"):
        self.address, self.format, self.logs = address, format, logs
        self.cluster, self.topics = Cluster(address), Topics.of(f"test-{uuid.uuid4().hex[:12]}")
        self.group = group_of(self.topics.stream, None)
        self.flags = ["--bootstrap-servers", address, "--stream", self.topics.stream]
        self.cleanup = ExitStack()
        self.separate_models = False  # whether it is served with that flag, unless it has a shared model

    def create(self, role, partitions=1, **config):
        config = {name.replace("_", "."): value for name, value in config.items()}
        ensure_topic(
            self.cluster, getattr(self.topics, role), partitions=partitions, create=True, config=config
        )

    def send(self, role, messages, *, keyed=True, producer=None, **options):
        """Dicts go as JSON, keyed by their id. Bytes, and None, go as they are."""
        self.create(role)
        producer = self._producer(getattr(self.topics, role)) if producer is None else producer
        for message in messages:
            key, value = (
                (message["id"], json.dumps(message)) if isinstance(message, dict) else ("raw", message)
            )
            producer.produce(getattr(self.topics, role), value, key if keyed else None, **options)
        assert producer.flush(60) == 0

    def _producer(self, topic):
        producer = self.cluster.producer({})
        producer.list_topics(topic, 60)  # a client that must look for the leader itself waits half a second
        return producer

    def replay(self, source="recurring", partitions=1, **settings):
        create_inputs(self.cluster, self.topics, partitions)
        replay(
            self.cluster, self.topics, Codec(self.format), open_arrivals(SourceSettings(source, **settings))
        )

    def service(self, watcher, learner=None, join=None, properties=None, clock=None, **settings):
        """All of `join` counts as given, and so replaces what the stream has stored."""
        chosen = ServiceSettings(
            learner or LearnerChoice("sgd"),
            join or TaskSettings(),
            held_values(join or TaskSettings()),
            commit_interval=0.02,
        )
        is_shared = "history" in settings and settings["history"].shared
        settings.setdefault("separate_models", self.separate_models and not is_shared)
        cluster = Cluster(self.address, properties)
        codec = Codec(self.format, one_topic=self.topics.features == self.topics.labels)
        return Service(cluster, self.topics, codec, replace(chosen, **settings), watcher, clock)

    def serve(self, **settings):
        """Run the service in this process, to the inputs' ends."""
        watcher = Watcher()
        service = self.service(watcher, **{"stop_at_end": True} | settings)
        deadline = threading.Timer(120, service.stop)
        deadline.start()
        try:
            service.run()
            assert deadline.is_alive(), "the service hung"
        finally:
            deadline.cancel()
        return watcher

    @contextmanager
    def serving(self, **settings):
        """Run the service on a thread. Yields its watcher, once it is ready."""
        watcher = Watcher()
        service = self.service(watcher, **settings)
        with ThreadPoolExecutor(1) as pool:
            running = watcher.run = pool.submit(service.run)
            try:
                eventually(lambda: watcher.ready or running.done())
                yield watcher
            finally:
                service.stop()
                running.result()

    def spawn(self, *flags, die_at="never:0"):
        """Run `driftline serve` as a process, which may kill itself at a step of a commit."""
        tuning = [part for setting in QUICK.items() for part in ("-X", "=".join(setting))]
        return self._spawn([sys.executable, "-m", "tests.pipeline.kafka.mortal", die_at], *tuning, *flags)

    def spawn_plain(self, *flags):
        """Run `driftline serve` as a process, just as a user would."""
        return self._spawn(DRIFTLINE, *flags)

    def _spawn(self, command, *flags):
        arguments = ["serve", *self.flags, "--format", self.format, "--metrics-port", "0", *map(str, flags)]
        arguments += ["--separate-models"] * (self.separate_models and "--shared-model" not in flags)
        log_path = self.logs / f"serve-{uuid.uuid4().hex[:6]}.log"
        with log_path.open("w") as log:
            process = subprocess.Popen([*command, *arguments], stderr=log, cwd=ROOT)
        process.log = log_path.read_text
        self.cleanup.callback(lambda: (process.kill(), process.wait()))
        return process

    def run(self, *command, **options):
        return driftline(*command, *self.flags, **options)

    def messages(self, role, isolation="read_committed"):
        return self.messages_of(getattr(self.topics, role), isolation)

    def messages_of(self, topic, isolation="read_committed"):
        places = [(topic, number) for number in range(partition_count(self.cluster, topic))]
        ends, messages = end_offsets(self.cluster, places, committed=True), []
        settings = {"group.id": "test-reader", "enable.partition.eof": True, "isolation.level": isolation}
        with closing(self.cluster.consumer(settings)) as consumer:
            consumer.list_topics(topic, 60)  # as in _producer
            consumer.assign([TopicPartition(*place, -2) for place in places])
            while ends:
                for message in consumer.consume(10_000, 0.02):
                    if (error := message.error()) is None:
                        messages.append(message)
                    elif error.code() == KafkaError._PARTITION_EOF:
                        place = topic, message.partition()
                        if message.offset() >= ends.get(place, float("inf")):
                            del ends[place]
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))

    def read(self, role, **options):
        codec = Codec(self.format)
        return [codec.decode(role, message.value()) for message in self.messages(role, **options)]

    def outputs(self):
        """The predictions and the events, without the model's id."""
        return [
            [record | {"model_id": None} for record in self.read(role)] for role in ("predictions", "events")
        ]

    def state(self):
        """The state topic's live records, for a stream of one partition."""
        records = {message.key(): message.value() for message in self.messages("state")}
        return {key: value for key, value in records.items() if value is not None}

    def write_state(self, records):
        producer = self._producer(self.topics.state)
        for key, value in records.items():
            producer.produce(self.topics.state, value, key, 0)
        assert producer.flush(60) == 0

    def committed(self, role, partitions=1):
        """The sum of the group's offsets on an input."""
        places = [TopicPartition(getattr(self.topics, role), number) for number in range(partitions)]
        # A `read_committed` client would wait for a moment at which no instance has a transaction open.
        settings = {"group.id": self.group, "isolation.level": "read_uncommitted"}
        with closing(self.cluster.consumer(settings)) as consumer:

            def ask():
                with suppress(KafkaException):  # a broker that has just started is not yet the coordinator
                    return consumer.committed(places, 60)

            return sum(max(place.offset, 0) for place in eventually(ask))
