"""Reads a stretch of one partition, or its last record of a key, without joining a consumer group."""

import time
from collections.abc import Callable, Container, Iterator
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import GuardedClient
from driftline.pipeline.kafka.client.offsets import (
    REQUEST_SECONDS,
    TopicPartitionKey,
    end_offsets,
    is_unseen,
    start_offsets,
)

_PATIENCE_SECONDS = 30
_BATCH = 1_000

Result = TypeVar("Result")


class Scanner:
    """Gives committed records only. Raises KafkaException for trouble that may pass, and when `is_cancelled`."""

    def __init__(
        self, cluster: Cluster, group: str, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self.cluster, self._is_cancelled = cluster, is_cancelled
        settings = {
            "group.id": group,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",  # rather than skip what retention has just deleted
            "queued.max.messages.kbytes": 8_192,
            "fetch.wait.max.ms": 10,
        }
        self._consumer = GuardedClient(lambda: cluster.consumer(settings))

    def close(self) -> None:
        self._consumer.close()

    def call(self, function: Callable[[Consumer], Result]) -> Result:
        """Use the client, under a deadline."""
        return self._consumer.call("read a topic", REQUEST_SECONDS, function)

    def extent(self, place: TopicPartitionKey) -> tuple[int, int]:
        """The first offset, and the one after the last, open transactions included."""
        start = start_offsets(self.cluster, [place])[place]
        return start, end_offsets(self.cluster, [place], committed=False)[place]

    def scan(self, place: TopicPartitionKey, start: int, end: int) -> Iterator[Message]:
        """The records from `start` up to `end`. Waits for transactions below `end` to be decided."""
        if start >= end:
            return
        self.call(lambda consumer: consumer.assign([TopicPartition(*place, start)]))
        heard, next_offsets = time.monotonic(), {place[1]: 0}
        while not self._is_cancelled() and time.monotonic() - heard < _PATIENCE_SECONDS:
            for message in self.call(lambda consumer: consumer.consume(_BATCH, 0.01)):
                error = message.error()
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if (message.offset() or 0) >= end:
                    self.call(lambda consumer: consumer.unassign())
                    return
                if error is None and is_unseen(message, next_offsets):
                    yield message
                heard = time.monotonic()
        problem = f"offset {end} of {place[0]}, partition {place[1]}, was not reached"
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, problem))

    def last(
        self, place: TopicPartitionKey, key: str | None = None, ignoring: Container[bytes | None] = ()
    ) -> Message | None:
        """The last record with this key, or with any but those ignored. It reads backwards, in growing steps."""
        (first, end), step = self.extent(place), 8
        while end > first:
            start, found = max(first, end - step), None
            for message in self.scan(place, start, end):
                if message.key() == key.encode() if key else message.key() not in ignoring:
                    found = message
            if found is not None:
                return found
            end, step = start, 4 * step
        return None
