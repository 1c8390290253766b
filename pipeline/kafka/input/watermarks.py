"""Keeps several copiers close together in event time, by way of the consumer group's offsets.

With each offset on a user's topic, a copier commits that partition's watermark, which is the event time of its
next message, and the offset up to which it has nothing left to copy. No copier goes more than a slack past the
lowest watermark of the partitions that have something left.
"""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import Worker
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, TopicPartitionKey, ask, end_offsets

_MAX_SLACK = 30_000  # milliseconds of event time
_SOONEST, _LATEST = 0.02, 1.0  # seconds between requests, for a copier that is held up and one that is not


def slack_of(window: int) -> int:
    return min(window // 16, _MAX_SLACK)


class Watermark(NamedTuple):
    time: int = MIN_STREAM_TIME
    copied_to: int = 0

    def __str__(self) -> str:
        """As it follows the state token in an offset's metadata."""
        return f" {self.time} {self.copied_to}"

    @classmethod
    def of(cls, committed: TopicPartition) -> "Watermark":
        match (committed.metadata or "").split():
            case [_, time, copied_to]:
                return cls(int(time), max(int(copied_to), committed.offset))
        return cls(copied_to=max(committed.offset, 0))


class Watermarks:
    """One instance's view of all the copiers. It never waits for Kafka."""

    def __init__(self, cluster: Cluster, group: str, sources: Sequence[TopicPartitionKey]) -> None:
        self.lowest = MIN_STREAM_TIME
        self._is_all_copied = False
        self._ends: Mapping[TopicPartitionKey, int] | None = None  # by default, wherever the sources end now
        self._cluster, self._group, self._sources = cluster, group, sources
        self._answer: Future[list[int]] | None = None
        self._asked_at = -math.inf

    def refresh(self, is_held_up: bool) -> None:
        if self._answer and self._answer.done():
            answer, self._answer = self._answer, None
            with suppress(KafkaException):  # the loop reports an outage
                times = answer.result()
                self.lowest, self._is_all_copied = min(times, default=self.lowest), not times
        if not self._answer and time.monotonic() - self._asked_at >= (_SOONEST if is_held_up else _LATEST):
            self._answer, self._asked_at = Worker("watermarks").finish(self._unfinished), time.monotonic()

    def have_reached(self, ends: Mapping[TopicPartitionKey, int]) -> bool:
        """Whether all are copied up to these offsets. From now on, what lies beyond them holds no copier up."""
        if self._ends is None:
            self._ends, self._answer, self._is_all_copied = dict(ends), None, False
        if not self._is_all_copied:
            self.refresh(is_held_up=True)
        return self._is_all_copied

    def _unfinished(self) -> list[int]:
        """The watermarks of the partitions that have something left to copy."""

        def request(admin: AdminClient) -> list[TopicPartition]:
            wanted = ConsumerGroupTopicPartitions(
                self._group, [TopicPartition(*one) for one in self._sources]
            )
            answers = admin.list_consumer_group_offsets([wanted], request_timeout=REQUEST_SECONDS)
            return list(answers[self._group].result().topic_partitions)

        ends = self._ends or end_offsets(self._cluster, self._sources, committed=True)
        marks = {
            (one.topic, one.partition): Watermark.of(one)
            for one in ask(self._cluster, "read offsets", request)
        }
        return [mark.time for place, mark in marks.items() if mark.copied_to < ends[place]]
