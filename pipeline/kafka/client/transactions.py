"""Writes outputs, state and input offsets as one Kafka transaction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.state.changelog import Write

BY_KEY = -1

_TIMEOUT_SECONDS = 10  # also how long a dead instance's open transaction holds up readers
_STATE_BYTES_A_TRANSACTION = 8 << 20


Key = str | bytes | None
Headers = Sequence[tuple[str, str | bytes | None]]
Record = tuple[Key, bytes | None] | tuple[Key, bytes | None, Headers | None]


class Send(NamedTuple):
    """(Key, value) or (key, value, headers) records for one partition, or for whichever their keys choose."""

    topic: str
    partition: int
    records: Iterable[Record]


class Transactions:
    """After any KafkaException, the last transaction's outcome is unknown: `discard`, and restore from Kafka."""

    def __init__(self, cluster: Cluster, transactional_id: str) -> None:
        self._cluster, self._id = cluster, transactional_id
        self._producer: Producer | None = None
        self._is_open = False

    def open(self, seconds: float) -> Producer:
        """Fence any earlier producer of this id, and settle its transaction. May be tried again."""
        if self._producer is None:
            self._producer = self._cluster.producer(
                {
                    "transactional.id": self._id,
                    "transaction.timeout.ms": _TIMEOUT_SECONDS * 1000,
                    "delivery.report.only.error": True,
                    "compression.type": "lz4",
                    "batch.num.messages": 100_000,
                    "linger.ms": 100,  # a commit does not wait for it
                    "retry.backoff.ms": 5,  # the broker is often still closing the previous transaction
                }
            )
        if not self._is_open:
            self._producer.init_transactions(seconds)
            self._is_open = True
        return self._producer

    def commit(
        self, sends: Iterable[Send], offsets: Sequence[TopicPartition] = (), member: Any = None
    ) -> None:
        producer = self.open(_TIMEOUT_SECONDS)
        # 1. Begin, and write.
        producer.begin_transaction()
        for send in sends:
            _produce(producer, send)
        # 2. Have it all in the log before step 3, so that a new owner who looks for the state's end sees it.
        if producer.flush(_TIMEOUT_SECONDS):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the broker did not take the messages"))
        # 3. Add the offsets. The group refuses a member that has lost its partitions.
        if offsets:
            producer.send_offsets_to_transaction(list(offsets), member, _TIMEOUT_SECONDS)
        # 4. Commit.
        producer.commit_transaction(_TIMEOUT_SECONDS)

    def discard(self) -> None:
        """Drop the producer: a late answer to it must not end the next transaction."""
        if self._producer is not None:
            with suppress(KafkaException):  # it only spares readers the wait for the timeout
                self._producer.purge()
                self._producer.abort_transaction(1)
        self._producer, self._is_open = None, False


def in_portions(writes: Iterable[Write]) -> Iterator[list[Write]]:
    """Cut a snapshot into transactions that are short enough never to time out."""
    portion: list[Write] = []
    size = 0
    for key, value in writes:
        if size > _STATE_BYTES_A_TRANSACTION:
            yield portion
            portion, size = [], 0
        portion.append((key, value))
        size += len(value or key)
    yield portion


def _produce(producer: Producer, send: Send) -> None:
    topic, partition = send.topic, send.partition
    produce: Callable[..., None] = producer.produce
    for record in send.records:
        while True:
            try:
                if len(record) == 3 and record[2]:
                    produce(topic, record[1], record[0], partition, headers=list(record[2]))
                else:
                    produce(topic, record[1], record[0], partition)
                break
            except BufferError:
                if not len(producer) or producer.flush(_TIMEOUT_SECONDS):
                    raise KafkaException(KafkaError(KafkaError._QUEUE_FULL)) from None
