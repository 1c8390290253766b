"""The instance's place in its consumer group, which decides the partitions that it works on."""

import logging
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from driftline.models.errors import DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import DeadlineError, GuardedClient
from driftline.pipeline.kafka.client.errors import KAFKA, ErrorPolicy
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS

log = logging.getLogger(__name__)

# A join that a frozen broker handles late fences its own instance, once for each freeze. Two processes with one id
# fence each other every few seconds.
_FENCINGS_OF_A_DUPLICATE = 5
_FENCING_MEMORY_SECONDS = 60
_JOIN_SECONDS = 60  # after which the consumer is replaced, in case it is stuck
_POLLS_TO_LEAVE = 50


class _Assignment(NamedTuple):
    places: list[TopicPartition] | None  # None when they are revoked
    credentials: Any = None


class _Member:
    """A consumer that takes part in rebalances and reads nothing. Its callbacks only queue what they hear."""

    def __init__(
        self, cluster: Cluster, topics: tuple[str, str], group: str, instance_id: str | None
    ) -> None:
        self._news: list[_Assignment | KafkaError] = []
        self._is_static = bool(instance_id)
        self.consumer = cluster.consumer(
            {
                "group.id": group,
                "group.protocol": "classic",
                "partition.assignment.strategy": "range",  # the only one that keeps the two inputs together
                "session.timeout.ms": 10_000,
                "heartbeat.interval.ms": 1_000,
                "coordinator.query.interval.ms": 3_000,  # a frozen coordinator does not say that it was replaced
                "error_cb": self._news.append,
                **({"group.instance.id": instance_id} if instance_id else {}),
            }
        )
        self.consumer.subscribe(sorted(set(topics)), on_assign=self._on_assign, on_revoke=self._on_revoke)

    def poll(self) -> list[_Assignment | KafkaError]:
        try:
            message = self.consumer.poll(0)
        except KafkaException as exception:
            self._news.append(exception.args[0])
        else:
            if message is not None and (error := message.error()):
                self._news.append(error)
        news = self._news.copy()
        self._news.clear()
        return news

    def close(self) -> None:
        """Leave the group, unless the member is static, and destroy the consumer.

        `Consumer.close` runs any rebalance callback that is still queued. That then waits for ever for a group
        handler which has ended, and holds the interpreter's lock meanwhile. Destroying runs no callback.
        """
        try:
            if not self._is_static and self._unsubscribe():
                self.consumer.close()  # waits until the coordinator has heard
        finally:
            del self.consumer

    def _unsubscribe(self) -> bool:
        """True once the partitions are revoked, after which no callback can come."""
        self._news.clear()
        self.consumer.unsubscribe()
        for _ in range(_POLLS_TO_LEAVE):
            self.consumer.poll(0.02)
            if _Assignment(None) in (news for news in self._news if isinstance(news, _Assignment)):
                return True
        return False

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.assign([])
        self._news.append(_Assignment(places, consumer.consumer_group_metadata()))

    def _on_revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._news.append(_Assignment(None))


class Membership:
    def __init__(
        self,
        cluster: Cluster,
        topics: tuple[str, str],
        partitions: int,
        group: str,
        instance_id: str | None,
        error_policy: ErrorPolicy,
        clock: Callable[[], float],
    ) -> None:
        self.partitions: frozenset[int] | None = None  # None between assignments
        self.epoch = 0  # counts the changes
        self.credentials: Any = None  # with which a transaction proves that it has this assignment
        self._topics, self._instance_id = topics, instance_id
        self._error_policy, self._clock = error_policy, clock
        # A member that returns under its name gets its old assignment, whatever has become of the topics.
        name = instance_id and f"{instance_id}.{zlib.crc32(repr((topics, partitions)).encode()):08x}"
        self._member = GuardedClient(lambda: _Member(cluster, topics, group, name))
        self._joining_since = clock()
        self._fenced_at: list[float] = []

    def poll(self) -> None:
        for news in self._call("stay in the consumer group", _Member.poll):
            if isinstance(news, _Assignment):
                self._follow(news)
            elif news.fatal() or news.code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID):
                self._on_fatal(news)
                return
            else:
                self._error_policy.raise_if_fatal(KafkaException(news), "Staying in the consumer group")
        if self.partitions is None and self._clock() - self._joining_since > _JOIN_SECONDS:
            self._rejoin()

    def ask(self, what: str, request: Callable[[Consumer], object]) -> None:
        """Make a request over the group's connections, which are open anyway."""
        self._call(what, lambda member: request(member.consumer))

    def close(self) -> None:
        self._member.close()

    def _call(self, what: str, function: Callable[[_Member], Any]) -> Any:
        try:
            return self._member.call(what, 2 * REQUEST_SECONDS, function)
        except DeadlineError:
            self._rejoin()
            raise

    def _follow(self, assignment: _Assignment) -> None:
        self.epoch += 1
        if assignment.places is None:
            self.partitions, self._joining_since = None, self._clock()
            return
        features, labels = (
            {one.partition for one in assignment.places if one.topic == topic} for topic in self._topics
        )
        if features != labels:
            log.error(
                "The group gave this instance partitions %s of %s but %s of %s, so some go unserved. Do the topics "
                "have equal partition counts, and is every member of the group a Driftline with these topics?",
                *(sorted(features), self._topics[0], sorted(labels), self._topics[1]),
            )
        self._error_policy.is_back(KAFKA)
        log.info("Assigned partitions: %s", ", ".join(map(str, sorted(features & labels))) or "none")
        self.partitions, self.credentials = frozenset(features & labels), assignment.credentials

    def _on_fatal(self, error: KafkaError) -> None:
        """The consumer is of no more use."""
        if "fenced" in error.str().lower():  # a consumer's fatal error has its cause only in its text
            now = self._clock()
            self._fenced_at = [at for at in self._fenced_at if now - at < _FENCING_MEMORY_SECONDS] + [now]
            if len(self._fenced_at) == _FENCINGS_OF_A_DUPLICATE:
                raise DriftlineError(
                    f"Another process has the --instance-id {self._instance_id}: it has taken this one's place "
                    f"in the group {len(self._fenced_at)} times within a minute. Give each its own."
                )
        log.warning("Joining the consumer group again, after: %s", error.str())
        self._rejoin()

    def _rejoin(self) -> None:
        self._member.discard()
        self._follow(_Assignment(None))
