"""Follows the newest checkpoint of each partition of the models topic."""

import time
from collections.abc import Callable, Collection
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftline.models.errors import BadInputError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import DeadlineError, GuardedClient
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, is_unseen
from driftline.pipeline.kafka.history.checkpoints import (
    INDEX,
    Checkpoint,
    naming_damage,
    read_index,
    unpack_checkpoint,
    unpack_index,
)
from driftline.pipeline.kafka.history.scanner import Result, Scanner
from driftline.pipeline.kafka.topics.names import partition_count

_BATCH = 64

Chunks = dict[bytes | None, bytes | None]


class ModelFollower:
    """For one thread. After a KafkaException, call again. It joins no group and commits nothing."""

    def __init__(self, cluster: Cluster, topic: str, group: str, only: Collection[int] | None = None) -> None:
        """`only` names the partitions to follow, such as [0] for a shared model."""
        if (count := partition_count(cluster, topic)) is None:
            raise BadInputError(
                f"There is no topic {topic}. Check --stream, and run `driftline serve` with --publish-model."
            )
        self.partitions = count
        self._cluster, self._topic, self._group = cluster, topic, group
        self._followed = range(count) if only is None else only
        settings = {"group.id": group, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 1_000}
        self._consumer = GuardedClient(lambda: cluster.consumer(settings))
        self._chunks: dict[int, Chunks] = {}  # per partition, since its last index; empty until assigned
        self._whole: dict[int, tuple[bytes, Chunks]] = {}  # an index and its chunks, not yet given out
        self._next_offsets: dict[int, int] = {}
        self._awaited: set[int] = set()  # the partitions whose checkpoint at the start is still unread

    def close(self) -> None:
        self._consumer.close()

    def latest(self, seconds: float = 30) -> dict[int, Checkpoint]:
        """As the first `poll`, but it waits for every checkpoint that is already there."""
        deadline = time.monotonic() + seconds
        self._read(0)
        while self._awaited and time.monotonic() < deadline:
            self._read(0.05)
        if self._awaited:
            raise KafkaException(
                KafkaError(KafkaError._TIMED_OUT, f"the end of {self._topic} was not reached")
            )
        return self.poll(0)

    def poll(self, seconds: float) -> dict[int, Checkpoint]:
        """The newest checkpoint of each partition that has a new one. Waits up to `seconds` for a record.

        While one of them cannot be read, every call raises, and the others are kept for later.
        """
        self._read(seconds)
        checkpoints = {}
        for partition, (index, chunks) in self._whole.items():
            with naming_damage((self._topic, partition)):
                header = unpack_index(index, partition).headers[-1]
                # Compaction may have removed the chunks of a checkpoint that a later one replaced.
                if all(key.encode() in chunks for key in header.chunk_keys):
                    checkpoints[partition] = unpack_checkpoint(header, chunks)
        self._whole = {}
        return checkpoints

    def _read(self, seconds: float) -> None:
        if not self._chunks:
            self._assign()

        def fetch(consumer: Consumer) -> list[Message]:
            first = consumer.poll(seconds)
            return [] if first is None else [first, *consumer.consume(_BATCH, 0)]

        messages = self._call(fetch, seconds)
        errors = [error for message in messages if (error := message.error())]
        for message in messages:
            partition, value = message.partition() or 0, message.value()
            if message.error() or value is None or not is_unseen(message, self._next_offsets):
                continue
            if message.key() != INDEX.encode():
                self._chunks[partition][message.key()] = value
                continue
            self._whole[partition], self._chunks[partition] = (value, self._chunks[partition]), {}
            self._awaited.discard(partition)
        if errors:
            raise KafkaException(errors[0])

    def _call(self, function: Callable[[Consumer], Result], seconds: float = 0) -> Result:
        try:
            return self._consumer.call(f"read {self._topic}", seconds + REQUEST_SECONDS, function)
        except DeadlineError:
            self._chunks = {}  # the next call has a new client
            raise

    def _assign(self) -> None:
        """Start at each partition's newest checkpoint, so that the kept ones before it are not read."""
        starts = {}
        with closing(Scanner(self._cluster, self._group)) as scanner:
            for partition in self._followed:
                headers = read_index(scanner, (self._topic, partition)).headers
                starts[partition] = headers[-1].offset if headers else OFFSET_BEGINNING
                if headers:
                    self._awaited.add(partition)
        self._call(
            lambda consumer: consumer.assign([TopicPartition(self._topic, *one) for one in starts.items()])
        )
        self._chunks, self._next_offsets = {partition: {} for partition in starts}, {}
