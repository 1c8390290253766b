"""Reads and decodes a sample of one input. It joins no group, and commits and writes nothing."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftline.models.errors import DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, end_offsets, start_offsets
from driftline.pipeline.kafka.input.fetcher import consume, fetch_limits
from driftline.pipeline.kafka.service.settings import StartAt
from driftline.pipeline.kafka.topics.names import partition_count
from driftline.schemas.codec import RegistryUnavailableError
from driftline.schemas.messages import FeatureBatch, LabelBatch, Rejection

Decode = Callable[[Sequence[Message]], tuple[Any, list[Rejection]]]

_BATCH = 1_000
_SILENCE_SECONDS = 30
_MOST_CELLS = 1_000_000  # of the rows that are kept whole, to describe the features
_MOST_EXAMPLES = 50


@dataclass(frozen=True, slots=True)
class BadMessage:
    partition: int
    offset: int
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"partition {self.partition}, offset {self.offset}, is {self.reason}: {self.detail}"


@dataclass
class Sample:
    topic: str
    partitions: int  # 0 if there is no such topic
    is_whole: bool = True  # whether it reached the end of every partition
    messages: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    bad: int = 0
    first_bad: BadMessage | None = None
    longest_bad_run: int = 0
    examples: list[Message] = field(default_factory=list)  # the first usable messages

    # Of each usable message:
    ids: list[str] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    in_partition: list[int] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)

    batches: list[FeatureBatch] = field(default_factory=list)  # the first rows
    warnings: list[str] = field(default_factory=list)  # what the decoder logged
    _bad_runs: Counter[int] = field(default_factory=Counter)  # by partition

    def add(
        self, messages: Sequence[Message], batch: FeatureBatch | LabelBatch, rejections: list[Rejection]
    ) -> None:
        self.messages += len(messages)
        self.ids += batch.ids
        self.times += batch.times.tolist()
        if isinstance(batch, LabelBatch):
            self.labels += batch.labels
        elif sum(len(kept.rows.keys) for kept in self.batches) < _MOST_CELLS:
            self.batches.append(batch)
        rejected = {rejection.index: rejection for rejection in rejections}
        for index, message in enumerate(messages):
            self._count(message, message.partition() or 0, rejected.get(index))

    def _count(self, message: Message, partition: int, rejection: Rejection | None) -> None:
        if rejection is None:
            self._bad_runs[partition] = 0
            self.in_partition.append(partition)
            if len(self.examples) < _MOST_EXAMPLES:
                self.examples.append(message)
        elif rejection.is_skipped:
            self.skipped[rejection.reason] += 1
        else:
            self.bad += 1
            self._bad_runs[partition] += message.value() is not None
            self.longest_bad_run = max(self.longest_bad_run, self._bad_runs[partition])
            self.first_bad = self.first_bad or BadMessage(
                partition, message.offset() or 0, rejection.reason, rejection.detail
            )


@dataclass(frozen=True, slots=True)
class Sampler:
    """Takes up to `size` messages of a topic, equally many of each partition, from where `serve` would start."""

    cluster: Cluster
    group: str
    size: int
    start_at: StartAt

    def sample(self, topic: str, decode: Decode, advance: Callable[[int], None]) -> Sample:
        sample = Sample(topic, partitions := partition_count(self.cluster, topic) or 0)
        if not partitions:
            return sample
        try:
            with closing(self._consumer()) as consumer, _decoder_warnings(sample.warnings):
                spans, sample.is_whole = self._spans(consumer, topic, partitions)
                for messages in _read(consumer, topic, spans):
                    sample.add(messages, *decode(messages))
                    advance(len(messages))
        except RegistryUnavailableError as error:
            raise DriftlineError(f"Cannot decode {topic}: {error}") from None
        except KafkaException as failure:
            raise DriftlineError(
                f"Cannot read {topic}: {failure.args[0].str()}. Check the brokers and this user's Read right."
            ) from None
        return sample

    def messages(self, topic: str) -> Iterator[list[Message]]:
        """The same messages, as they are. Raises KafkaException."""
        if partitions := partition_count(self.cluster, topic):
            with closing(self._consumer()) as consumer:
                yield from _read(consumer, topic, self._spans(consumer, topic, partitions)[0])

    def _consumer(self) -> Consumer:
        settings = {"group.id": self.group, "enable.partition.eof": True, "auto.offset.reset": "earliest"}
        return self.cluster.consumer({**settings, "fetch.wait.max.ms": 10, **fetch_limits(self.cluster)})

    def _spans(self, consumer: Consumer, topic: str, partitions: int) -> tuple[dict[int, range], bool]:
        """The offsets to read in each partition, and whether they are all that `serve` would find."""
        places = [(topic, partition) for partition in range(partitions)]
        starts, ends = start_offsets(self.cluster, places), end_offsets(self.cluster, places, committed=True)
        if isinstance(self.start_at, int):
            asked = [TopicPartition(*place, max(self.start_at, 0)) for place in places]
            for found in consumer.offsets_for_times(asked, REQUEST_SECONDS):
                place = topic, found.partition
                starts[place] = found.offset if found.offset >= 0 else ends[place]
        spans = {place[1]: range(starts[place], ends[place]) for place in places}
        if sum(map(len, spans.values())) <= self.size:
            return spans, True
        share = max(self.size // sum(map(bool, spans.values())), 1)
        part = slice(-share, None) if self.start_at == "latest" else slice(share)
        return {partition: span[part] for partition, span in spans.items()}, False


@contextmanager
def _decoder_warnings(warnings: list[str]) -> Iterator[None]:
    """Collect what the decoders would write to the service's log."""
    handler = BufferingHandler(capacity=1_000)
    loggers = logging.getLogger("driftline.models"), logging.getLogger("driftline.schemas")
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
    warnings += (record.getMessage() for record in handler.buffer if record.levelno >= logging.WARNING)


def _read(consumer: Consumer, topic: str, spans: dict[int, range]) -> Iterator[list[Message]]:
    unfinished = {partition for partition, span in spans.items() if span}
    consumer.assign([TopicPartition(topic, partition, spans[partition].start) for partition in unfinished])
    heard_at = time.monotonic()
    while unfinished:
        fetched, wanted = consume(consumer, _BATCH)[0] or consumer.consume(1, 0.1), []
        for message in fetched:
            error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            if partition in unfinished and not error and offset in spans[partition]:
                wanted.append(message)
            elif partition in unfinished:
                unfinished.remove(partition)
                consumer.pause([TopicPartition(topic, partition)])
        if wanted:
            yield wanted
        if fetched:
            heard_at = time.monotonic()
        elif time.monotonic() - heard_at > _SILENCE_SECONDS:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"no answer for {_SILENCE_SECONDS} s"))
