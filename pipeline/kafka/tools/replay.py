"""Writes a data set to a stream's two inputs, in event-time order, as its producers would have."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from threading import Event
from typing import Protocol

from confluent_kafka import KafkaError, KafkaException, Message

from driftline.models.errors import BadInputError, DriftlineError
from driftline.models.inputs.rows import Record
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic
from driftline.schemas.codec import Codec
from driftline.schemas.messages import FeatureBatch, LabelBatch

_DELIVERY_SECONDS = 60
_REPORT_SECONDS = 0.05


class Arrival(Protocol):
    @property
    def features(self) -> FeatureBatch: ...
    @property
    def labels(self) -> LabelBatch: ...
    def records(self) -> Sequence[Record]: ...


@dataclass(slots=True)
class Replayed:
    rows: int = 0
    labels: int = 0


def create_inputs(cluster: Cluster, topics: Topics, partitions: int | None = None) -> None:
    """With no `partitions`, topics are taken as they are, and a new stream gets one partition."""
    count = partitions
    for name in (topics.features, topics.labels):
        count = ensure_topic(cluster, name, partitions=count or 1, create=topics.create)
        if partitions not in (None, count):
            raise BadInputError(
                f"The topic {name} already has {count} partition(s), not {partitions}. "
                "Leave out --partitions, or choose another --stream."
            )


def replay(
    cluster: Cluster,
    topics: Topics,
    codec: Codec,
    arrivals: Iterable[Arrival],
    *,
    rate: float | None = None,
    stop: Event | None = None,
    on_progress: Callable[[int], None] = lambda rows: None,
) -> Replayed:
    """Returns once all that was sent is acknowledged. The topics must exist.

    `rate` is in rows a second. `on_progress` gets the number of rows sent since its last call.
    """
    sender, sent, stop = _Sender(cluster), Replayed(), stop or Event()
    started = report_at = time.monotonic()
    reported = 0
    for _, is_label, row_id, value in _in_order(codec, arrivals):
        now = time.monotonic()
        if rate and not is_label and (early := started + sent.rows / rate - now) > 0:
            stop.wait(early)
        if stop.is_set():
            break
        sender.send(topics.labels if is_label else topics.features, row_id, value)
        sent.labels += is_label
        sent.rows += not is_label
        if now >= report_at:
            sender.check()
            on_progress(sent.rows - reported)
            reported, report_at = sent.rows, now + _REPORT_SECONDS
    sender.finish()
    on_progress(sent.rows - reported)
    return sent


def _in_order(codec: Codec, arrivals: Iterable[Arrival]) -> Iterator[tuple[int, bool, str, bytes]]:
    for arrival in arrivals:
        rows = zip(arrival.features.ids, arrival.records(), arrival.features.times.tolist(), strict=True)
        labels = zip(arrival.labels.ids, arrival.labels.labels, arrival.labels.times.tolist(), strict=True)
        yield from heapq.merge(  # the first input wins a tie
            ((at, False, row_id, codec.encode_features(row_id, record, at)) for row_id, record, at in rows),
            ((at, True, row_id, codec.encode_label(row_id, label, at)) for row_id, label, at in labels),
            key=itemgetter(0),
        )


class _Sender:
    def __init__(self, cluster: Cluster) -> None:
        self._failures: list[tuple[str | None, KafkaError]] = []
        failures = self._failures  # not `self`, which would keep the producer alive in a cycle

        def on_failure(error: KafkaError, message: Message) -> None:
            failures.append((message.topic(), error))

        self._producer = cluster.producer(
            {
                "delivery.timeout.ms": _DELIVERY_SECONDS * 1000,
                "delivery.report.only.error": True,
                "on_delivery": on_failure,
                "queue.buffering.max.kbytes": 32 * 1024,
            }
        )

    def send(self, topic: str, row_id: str, value: bytes) -> None:
        while True:
            try:
                return self._producer.produce(topic, value, row_id.encode())
            except BufferError:
                self.check(wait=0.02)
            except KafkaException as failure:
                self._failures.append((topic, failure.args[0]))
                self.check()

    def check(self, wait: float = 0) -> None:
        try:
            self._producer.poll(wait)
        except KafkaException as failure:
            self._failures.append((None, failure.args[0]))
        for topic, error in self._failures[:1]:
            self._producer.purge()
            raise DriftlineError(
                f"Cannot write to {topic or 'Kafka'}: {error.str()}. The replay is incomplete. "
                "Check the brokers, this user's Write right and the topic's message size."
            )

    def finish(self) -> None:
        while len(self._producer):
            self.check(wait=0.005)
        self.check()
