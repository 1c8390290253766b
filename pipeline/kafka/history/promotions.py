"""Requests to promote a challenger, from `driftline model promote` to the instances that serve the stream.

They need no topic. A request is the metadata of an offset in the group GROUP.promote, which has no members,
with one offset for each partition. It names the challenger and the model that it is to replace. A promotion
gives a new model id, so a request is followed once, and needs no acknowledgement.
"""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.group_offsets import set_group_offsets
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS
from driftline.schemas.throttled_log import ThrottledLog

_POLL_SECONDS = 1
_PAST_THE_END = 2**62  # so that no monitor of consumer groups reports a lag


class PromotionRequests:
    def __init__(self, cluster: Cluster, state_topic: str, group: str) -> None:
        self._cluster, self._topic, self._group = cluster, state_topic, f"{group}.promote"
        self._requests: dict[int, str] = {}
        self._answer: Future[ConsumerGroupTopicPartitions] | None = None
        self._next_poll = 0.0
        self._log = ThrottledLog(logging.getLogger(__name__), seconds=3_600)

    def submit(self, name: str, model_ids: Mapping[int, str]) -> None:
        """Ask each of these partitions to replace its model of this id with the challenger `name`."""
        offsets = [
            TopicPartition(self._topic, partition, _PAST_THE_END, f"{model_id} {name}")
            for partition, model_id in model_ids.items()
        ]
        set_group_offsets(self._cluster, self._group, offsets)

    def fetch(self) -> None:
        """Wait for the present requests."""
        self._take(self._ask())

    def poll(self) -> None:
        """Keep the requests about a second fresh, without waiting."""
        if self._answer is None and time.monotonic() >= self._next_poll:
            self._answer, self._next_poll = self._ask(), time.monotonic() + _POLL_SECONDS
        elif self._answer is not None and self._answer.done():
            answer, self._answer = self._answer, None
            with suppress(KafkaException):  # the loop reports an outage
                self._take(answer)

    def challenger(self, partition: int, model_id: str) -> str | None:
        """The challenger that is to replace this live model, if there is one."""
        replaced, _, name = self._requests.get(partition, "").partition(" ")
        return name if replaced == model_id else None

    def _ask(self) -> Future[ConsumerGroupTopicPartitions]:
        request = [ConsumerGroupTopicPartitions(self._group)]
        answers = self._cluster.admin().list_consumer_group_offsets(request, request_timeout=REQUEST_SECONDS)
        return answers[self._group]

    def _take(self, answer: Future[ConsumerGroupTopicPartitions]) -> None:
        try:
            offsets = answer.result().topic_partitions or []
        except KafkaException as exception:
            if exception.args[0].code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise
            self._log.warning(
                "`driftline model promote` cannot work: grant Describe on the group %s.", self._group
            )
            return
        self._requests = {one.partition: one.metadata or "" for one in offsets if one.topic == self._topic}
