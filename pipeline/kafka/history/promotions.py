"""Requests to promote a challenger, from `driftline model promote` to the instances that serve the stream.

They need no topic. A request is the metadata of an offset in the group GROUP.promote, which has no members,
with one offset for each partition. It names the challenger and the model that it is to replace. A promotion
gives a new model id, so a request is followed once, and needs no acknowledgement.
"""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import Worker
from driftline.pipeline.kafka.client.group_offsets import list_group_offsets, set_group_offsets
from driftline.schemas.throttled_log import ThrottledLog

_POLL_SECONDS = 1
_PAST_THE_END = 2**62  # so that no monitor of consumer groups reports a lag


class PromotionRequests:
    def __init__(self, cluster: Cluster, state_topic: str, group: str) -> None:
        self._cluster, self._topic, self._group = cluster, state_topic, f"{group}.promote"
        self._requests: dict[int, str] = {}
        self._fetching: Future[None] | None = None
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
        try:
            offsets = list_group_offsets(self._cluster, self._group, stable=False)
        except KafkaException as exception:
            if exception.args[0].code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise
            self._log.warning(
                "`driftline model promote` cannot work: grant Describe on the group %s.", self._group
            )
            return
        self._requests = {one.partition: one.metadata or "" for one in offsets if one.topic == self._topic}

    def poll(self) -> None:
        """Keep the requests about a second fresh, without waiting. An outage is the loop's to report."""
        if time.monotonic() >= self._next_poll and (self._fetching is None or self._fetching.done()):
            self._next_poll = time.monotonic() + _POLL_SECONDS
            self._fetching = Worker("promotions").finish(self.fetch)

    def challenger(self, partition: int, model_id: str) -> str | None:
        """The challenger that is to replace this live model, if there is one."""
        replaced, _, name = self._requests.get(partition, "").partition(" ")
        return name if replaced == model_id else None
