"""Fetches the partitions of one topic from given offsets, outside the consumer group's rebalances.

A consumer's settings are fixed, so a change of polling means a new consumer.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import GuardedClient
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS
from driftline.pipeline.kafka.input.polling import SHORT, Polling

_PREFETCHED_MESSAGES = 16_384
_PREFETCHED_KILOBYTES = 16_384
_BYTES_A_READ = 16 << 20
_FIRST_MESSAGES = 64  # of a read, whose sizes tell how many more it can take
# The client decompresses a whole fetch at once, whatever it has room for, and text can grow 200 times.
_FETCH_BYTES, _PARTITION_FETCH_BYTES = 1 << 20, 256 << 10


def fetch_limits(cluster: Cluster) -> dict[str, int]:
    """Consumer settings for users' topics. A larger batch of messages is still fetched, by itself."""
    least = int(cluster.setting("message.max.bytes", 0))  # the client refuses less
    return {"fetch.max.bytes": max(_FETCH_BYTES, least), "max.partition.fetch.bytes": _PARTITION_FETCH_BYTES}


def consume(consumer: Consumer, count: int) -> tuple[list[Message], bool]:
    """Up to `count` of the messages that have arrived, within a limit on bytes; and whether those were all."""
    messages: list[Message] = []
    wanted, size = min(count, _FIRST_MESSAGES), 0
    while wanted > 0:
        messages += (some := consumer.consume(wanted, 0))
        if len(some) < wanted:
            return messages, True
        size += sum(map(len, some))
        fitting = (_BYTES_A_READ - size) * len(messages) // max(size, 1)
        wanted = min(count - len(messages), 4 * len(messages), fitting)
    return messages, False


class Fetched(NamedTuple):
    messages: list[Message]
    high_watermarks: dict[int, int]  # as of each partition's latest fetch; negative before the first
    positions: dict[int, int]  # unless polling is short; unlike the messages' offsets, these pass markers
    is_drained: bool  # whether it took all that had arrived


class _AssignedConsumer:
    """A consumer and what is assigned to it, so that a replacement starts with nothing assigned."""

    def __init__(self, consumer: Consumer, topic: str) -> None:
        self.consumer, self._topic = consumer, topic
        self.places: dict[int, TopicPartition] = {}

    def assign(self, offsets: Mapping[int, int], restarted: set[int]) -> None:
        if removed := (self.places.keys() - offsets.keys()) | (self.places.keys() & restarted):
            self.consumer.incremental_unassign([self.places.pop(number) for number in removed])
        if added := offsets.keys() - self.places.keys():
            self.places |= {number: TopicPartition(self._topic, number, offsets[number]) for number in added}
            self.consumer.incremental_assign([self.places[number] for number in added])

    def close(self) -> None:
        self.consumer.close()


class Fetcher:
    def __init__(
        self, cluster: Cluster, topic: str, group: str, on_error: Callable[[KafkaError], None]
    ) -> None:
        def new_consumer() -> _AssignedConsumer:
            settings = {
                "group.id": group,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "fetch.wait.max.ms": self._polling.wait_ms,
                "fetch.min.bytes": self._polling.min_bytes,
                "queued.min.messages": _PREFETCHED_MESSAGES,
                "queued.max.messages.kbytes": _PREFETCHED_KILOBYTES,
                "error_cb": on_error,
                **fetch_limits(cluster),
            }
            return _AssignedConsumer(cluster.consumer(settings), topic)

        self._topic = topic
        self._consumer = GuardedClient(new_consumer)
        self._polling = SHORT
        self._restarted: set[int] = set()

    def restart(self, partition: int) -> None:
        """Drop what was prefetched of a partition, because it will next be wanted from another offset."""
        self._restarted.add(partition)

    def fetch(self, offsets: Mapping[int, int], count: int, polling: Polling) -> Fetched:
        """Take up to `count` messages that have arrived, without waiting.

        `offsets` has the partitions to fetch, each with the offset after the last message that was given of it.
        """
        if polling != self._polling:
            self._consumer.discard()
            self._polling = polling
        restarted, self._restarted = self._restarted, set()

        def take(assigned: _AssignedConsumer) -> Fetched:
            assigned.assign(offsets, restarted)
            consumer, places = assigned.consumer, list(assigned.places.values())
            messages, is_drained = consume(consumer, count)
            highs = {one.partition: consumer.get_watermark_offsets(one, cached=True)[1] for one in places}
            positions = consumer.position(places) if polling != SHORT and places else []
            return Fetched(messages, highs, {one.partition: one.offset for one in positions}, is_drained)

        try:
            return self._consumer.call(f"read {self._topic}", REQUEST_SECONDS, take)
        except BaseException:
            self._consumer.discard()  # it may have given messages that never reached the caller
            raise

    def close(self) -> None:
        self._consumer.close()
