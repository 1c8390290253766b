"""The instance's place in its consumer group, which decides the partitions that it works on."""

import logging
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.errors import KAFKA, ErrorPolicy

log = logging.getLogger(__name__)


class Membership:
    """A consumer that takes part in rebalances and reads nothing."""

    def __init__(
        self,
        cluster: Cluster,
        topics: tuple[str, str],
        group: str,
        instance_id: str | None,
        error_policy: ErrorPolicy,
    ) -> None:
        self.partitions: frozenset[int] | None = None  # None between assignments
        self.epoch = 0  # counts the changes
        self.credentials: Any = None  # with which a transaction proves that it has this assignment
        self._topics, self._error_policy = topics, error_policy
        self._errors: list[KafkaError] = []
        self.consumer = cluster.consumer(
            {
                "group.id": group,
                "group.protocol": "classic",
                "partition.assignment.strategy": "range",  # the only one that keeps the two inputs together
                "session.timeout.ms": 10_000,
                "heartbeat.interval.ms": 500,
                "error_cb": self._errors.append,
                **({"group.instance.id": instance_id} if instance_id else {}),
            }
        )
        self.consumer.subscribe(list(topics), on_assign=self._assigned, on_revoke=self._revoked)

    def poll(self) -> None:
        try:
            message = self.consumer.poll(0)
        except KafkaException as exception:
            self._errors.append(exception.args[0])
        else:
            if message is not None and (error := message.error()):
                self._errors.append(error)
        while self._errors:
            self._error_policy.raise_if_fatal(
                KafkaException(self._errors.pop(0)), "Staying in the consumer group"
            )

    def close(self) -> None:
        with suppress(KafkaException):  # a member that was fenced cannot leave
            self.consumer.close()

    def _assigned(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        consumer.assign([])
        features, labels = (
            {one.partition for one in assigned if one.topic == topic} for topic in self._topics
        )
        if features != labels:
            log.error(
                "The group gave this instance partitions %s of %s but %s of %s, so some go unserved. Do the topics "
                "have equal partition counts, and is every member of the group a Driftline with these topics?",
                *(sorted(features), self._topics[0], sorted(labels), self._topics[1]),
            )
        self._error_policy.is_back(KAFKA)
        log.info("Assigned partitions: %s", ", ".join(map(str, sorted(features & labels))) or "none")
        self.partitions, self.credentials = frozenset(features & labels), consumer.consumer_group_metadata()
        self.epoch += 1

    def _revoked(self, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        self.partitions = None
        self.epoch += 1
