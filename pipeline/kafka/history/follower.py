"""Follows the newest checkpoint of each partition of the models topic."""

import time
from collections.abc import Callable, Collection
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import DeadlineError, GuardedClient
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, ask, is_unseen
from driftline.pipeline.kafka.history.checkpoints import (
    INDEX,
    Checkpoint,
    CheckpointHeader,
    naming_damage,
    unpack_checkpoint,
    unpack_index,
)
from driftline.pipeline.kafka.history.scanner import Result, Scanner

LOOK_SECONDS = 5.0  # between looks at the topic itself

_BATCH = 64

Chunks = dict[bytes | None, bytes | None]


class ModelFollower:
    """For one thread. After a KafkaException, call again. It joins no group and commits nothing."""

    def __init__(self, cluster: Cluster, topic: str, group: str, only: Collection[int] | None = None) -> None:
        """`only` names the partitions to follow, such as [0] for a shared model."""
        self.partitions = 0  # of the topic, as last seen. 0 if there is no such topic
        # Each partition's newest checkpoint, even if it cannot be read. One that is reset has none.
        self.newest: dict[int, CheckpointHeader] = {}
        self._cluster, self._topic, self._group, self._only = cluster, topic, group, only
        settings = {"group.id": group, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 1_000}
        self._consumer = GuardedClient(lambda: cluster.consumer(settings))
        self._topic_id, self._next_look = "", 0.0
        self._chunks: dict[int, Chunks] = {}  # per partition, since its last index; empty until assigned
        self._whole: dict[int, tuple[bytes, Chunks]] = {}  # an index and its chunks, not yet given out
        self._next_offsets: dict[int, int] = {}
        self._awaited: set[int] = set()  # the partitions whose checkpoint at the start is still unread

    @property
    def is_catching_up(self) -> bool:
        """Whether a checkpoint that was there when it began to follow the topic is still unread."""
        return bool(self._awaited)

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
                header = self.newest[partition] = unpack_index(index, partition).headers[-1]
                # Compaction may have removed the chunks of a checkpoint that a later one replaced.
                if all(key.encode() in chunks for key in header.chunk_keys):
                    checkpoints[partition] = unpack_checkpoint(header, chunks)
        self._whole = {}
        return checkpoints

    def _read(self, seconds: float) -> None:
        if time.monotonic() >= self._next_look:
            self._look_at_topic()
        if not self.partitions:
            time.sleep(seconds)
            return
        if not self._chunks:
            self._assign()

        def fetch(consumer: Consumer) -> list[Message]:
            first = consumer.poll(seconds)
            return [] if first is None else [first, *consumer.consume(_BATCH, 0)]

        messages = self._call(fetch, seconds)
        errors = [error for message in messages if (error := message.error())]
        for message in messages:
            if not message.error() and is_unseen(message, self._next_offsets):
                self._take(message.partition() or 0, message.key(), message.value())
        if errors:
            raise KafkaException(errors[0])

    def _take(self, partition: int, key: bytes | None, value: bytes | None) -> None:
        if key != INDEX.encode():
            if value is not None:
                self._chunks[partition][key] = value
            return
        if value is None:
            self._whole.pop(partition, None)
            self.newest.pop(partition, None)
        else:
            self._whole[partition] = value, self._chunks[partition]
        self._chunks[partition] = {}
        self._awaited.discard(partition)

    def _look_at_topic(self) -> None:
        """A consumer notices neither added partitions nor that its offsets are those of a deleted topic."""
        topic_id, partitions = describe_topic(self._cluster, self._topic)
        if (topic_id, partitions) != (self._topic_id, self.partitions):
            if topic_id != self._topic_id:
                self.newest = {}
            self._topic_id, self.partitions = topic_id, partitions
            self._chunks, self._whole, self._awaited = {}, {}, set()
            self._consumer.discard()
        self._next_look = time.monotonic() + (LOOK_SECONDS if partitions else LOOK_SECONDS / 5)

    def _call(self, function: Callable[[Consumer], Result], seconds: float = 0) -> Result:
        try:
            return self._consumer.call(f"read {self._topic}", seconds + REQUEST_SECONDS, function)
        except DeadlineError:
            self._chunks = {}  # the next call has a new client
            raise

    def _assign(self) -> None:
        """Start at each partition's newest checkpoint, so that the earlier ones are not read."""
        starts, self._awaited = {}, set()
        with closing(Scanner(self._cluster, self._group)) as scanner:
            for partition in range(self.partitions) if self._only is None else self._only:
                index = scanner.last(place := (self._topic, partition), INDEX)
                if index is None or index.value() is None:
                    starts[partition] = OFFSET_BEGINNING if index is None else (index.offset() or 0) + 1
                    self.newest.pop(partition, None)
                    continue
                with naming_damage(place):
                    starts[partition] = unpack_index(index.value(), partition).headers[-1].offset
                self._awaited.add(partition)
        self._call(
            lambda consumer: consumer.assign([TopicPartition(self._topic, *one) for one in starts.items()])
        )
        self._chunks, self._next_offsets = {partition: {} for partition in starts}, {}


def describe_topic(cluster: Cluster, topic: str) -> tuple[str, int]:
    """Its id and its number of partitions, which is 0 if there is no such topic."""

    def request(admin: AdminClient) -> tuple[str, int]:
        try:
            found = admin.describe_topics(TopicCollection([topic]), request_timeout=REQUEST_SECONDS)[
                topic
            ].result()
        except KafkaException as exception:
            if exception.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
            return "", 0
        return str(found.topic_id), len(found.partitions)

    return ask(cluster, f"describe {topic}", request)
