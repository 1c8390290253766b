"""Writes outputs, state and input offsets as one Kafka transaction."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, ThrottleEvent, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import GuardedClient
from driftline.pipeline.kafka.client.sends import Headers, RecordColumns, Send, in_rounds
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

# Longer than a cluster takes to replace a frozen leader: an abort before that would wait for the frozen one.
# It is also how long a dead instance's open transaction holds up readers.
_DEFAULT_TIMEOUT_MS = 15_000
_REQUEST_SECONDS = 15  # for a step that carries no records, however long a transaction may take
_LEAST_STEP_SECONDS = 2
_OPEN_SECONDS = 2
_OPEN_TRIES_A_PRODUCER = 5
_MARGIN_SECONDS = 1  # lets the client report its own timeout, which names the cause
_THROTTLE_MEMORY_SECONDS = 60


class Transactions:
    """After any KafkaException, the last transaction's outcome is unknown: `discard`, and restore from Kafka."""

    def __init__(self, cluster: Cluster, transactional_id: str) -> None:
        self._cluster, self._id = cluster, transactional_id
        self.timeout = int(cluster.setting("transaction.timeout.ms", _DEFAULT_TIMEOUT_MS)) / 1000  # seconds
        self._producer = GuardedClient(self._new_producer, _abort)
        self._is_open = False
        self._failed_opens = 0
        self._throttled_until = 0.0
        self._log = ThrottledLog(log, 300)

    @property
    def was_throttled(self) -> bool:
        """Whether a broker has lately held the producer back for exceeding a quota."""
        return time.monotonic() < self._throttled_until

    def open(self, seconds: float = _OPEN_SECONDS) -> None:
        """Fence any earlier producer of this id, and settle its transaction. May be tried again."""
        if self._is_open:
            return
        try:
            self._step("start a producer", seconds, lambda producer, limit: producer.init_transactions(limit))
        except KafkaException as exception:
            self._failed_opens += 1
            if not exception.args[0].retriable() or self._failed_opens == _OPEN_TRIES_A_PRODUCER:
                self.discard()
            raise
        self._is_open = True

    def commit(
        self,
        sends: Iterable[Send],
        offsets: Sequence[TopicPartition] = (),
        member: Any = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` is called once the records are in the log, and may raise to keep them from being committed."""
        self.open(_REQUEST_SECONDS)
        deadline = time.monotonic() + self.timeout  # about when the broker will abort the transaction

        def left() -> float:
            return min(max(deadline - time.monotonic(), _LEAST_STEP_SECONDS), _REQUEST_SECONDS)

        # 1. Have it all in the log before step 2, so that a new owner who looks for the state's end sees it.
        self._step(
            "write a transaction", self.timeout, lambda producer, limit: _write(producer, sends, limit)
        )
        check()
        # 2. Add the offsets. The group refuses a member that has lost its partitions.
        if offsets:
            self._step(
                "add offsets to a transaction",
                left(),
                lambda producer, limit: producer.send_offsets_to_transaction(list(offsets), member, limit),
            )
        # 3. Commit.
        self._step("commit a transaction", left(), lambda producer, limit: producer.commit_transaction(limit))

    def discard(self) -> None:
        """Drop the producer: a late answer to it must not end the next transaction."""
        self._producer.discard()
        self._is_open, self._failed_opens = False, 0

    def close(self) -> None:
        self._producer.close()
        self.discard()

    def _step(self, what: str, seconds: float, call: Callable[[Producer, float], object]) -> None:
        self._producer.call(what, seconds + _MARGIN_SECONDS, lambda producer: call(producer, seconds))

    def _new_producer(self) -> Producer:
        return self._cluster.producer(
            {
                "transactional.id": self._id,
                "transaction.timeout.ms": _DEFAULT_TIMEOUT_MS,
                "socket.timeout.ms": min(int(1000 * self.timeout), 5_000),
                "delivery.report.only.error": True,
                "compression.type": "lz4",
                "batch.num.messages": 100_000,
                "linger.ms": 100,  # a commit does not wait for it
                "retry.backoff.ms": 5,  # the broker is often still closing the previous transaction
                "throttle_cb": self._on_throttle,
            }
        )

    def _on_throttle(self, event: ThrottleEvent) -> None:
        if event.throttle_time > 0:
            self._throttled_until = time.monotonic() + event.throttle_time + _THROTTLE_MEMORY_SECONDS
            self._log.warning(
                "Broker %d is throttling this client, by %.1f s: its writes exceed a quota.",
                *(event.broker_id, event.throttle_time),
            )


def _write(producer: Producer, sends: Iterable[Send], seconds: float) -> None:
    """Begin a transaction, and wait until the brokers have its records."""
    deadline = time.monotonic() + seconds

    def flush() -> None:
        if producer.flush(max(deadline - time.monotonic(), 0)):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the brokers did not take the messages"))

    producer.begin_transaction()
    try:
        for pieces in in_rounds(sends):
            for send in pieces:
                _produce(producer.produce, send, flush)
            flush()
    except (KafkaException, SystemError) as error:
        # After a record has failed, `produce` does not say why, and `flush` raises SystemError if the client
        # logs while a fatal error is pending. Any call about the transaction raises the cause.
        if isinstance(error, SystemError) or error.args[0].code() in (KafkaError._STATE, KafkaError._FATAL):
            producer.begin_transaction()
        raise


def _produce(produce: Callable[..., None], send: Send, make_room: Callable[[], None]) -> None:
    topic, partition, records = send.topic, send.partition, send.records
    if isinstance(records, RecordColumns):
        # A loop of its own: making a tuple of each record and taking it apart again slows `--history`.
        for key, value, data in zip(records.keys, records.values, records.headers, strict=True):
            headers = [(records.header_name, data)] if data else None
            try:
                produce(topic, value, key, partition, None, None, 0, headers)
            except BufferError:
                make_room()
                produce(topic, value, key, partition, *_extras(headers))
        return
    for record in records:
        try:
            if len(record) == 2 or (len(record) == 3 and not record[2]):
                produce(topic, record[1], record[0], partition)
            else:
                produce(topic, record[1], record[0], partition, *_extras(*record[2:]))
        except BufferError:
            make_room()
            produce(topic, record[1], record[0], partition, *_extras(*record[2:]))


def _extras(headers: Headers | None = None, timestamp: int | None = None) -> tuple[Any, ...]:
    """The rest of `produce`'s arguments, by position because keywords are slow. A timestamp of 0 stands for now."""
    return None, None, max(timestamp, 0) if timestamp else 0, list(headers or ())


def _abort(producer: Producer) -> None:
    """Spares readers the wait for an open transaction's timeout."""
    producer.purge()
    producer.abort_transaction(1)
