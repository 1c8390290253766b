"""Work on a stream's state from outside the service: export its models, roll them back, or discard it all."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition

from driftline.models.base.learner import Learner
from driftline.models.errors import BadInputError, DriftlineError
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.core.stored import snapshot
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import (
    TopicPartitionKey,
    end_offsets,
    member_count,
    new_state_token,
    start_offsets,
)
from driftline.pipeline.kafka.client.transactions import Send, Transactions
from driftline.pipeline.kafka.state.manifest import read_manifest
from driftline.pipeline.kafka.state.restore import PartitionState, StateReader
from driftline.pipeline.kafka.topics.layout import copies_of
from driftline.pipeline.kafka.topics.names import Topics, partition_count

_SESSION_SECONDS = 12  # a member that was killed, or has an instance id, stays in its group about this long


class Maintenance:
    def __init__(self, cluster: Cluster, topics: Topics, group: str, reader: StateReader) -> None:
        self._cluster, self._topics, self._group, self._reader = cluster, topics, group, reader
        self._transactions = Transactions(cluster, f"{group}.{secrets.token_hex(8)}")
        self.partitions = partition_count(cluster, topics.state) or 0

    def require_state_topic(self) -> None:
        if not self.partitions:
            raise BadInputError(
                f"There is no topic {self._topics.state}. Check --stream, or run `serve` first."
            )

    def require_stopped(self) -> None:
        if (stored := self._stored_group()) not in ("", self._group):
            raise BadInputError(f"This stream is served by the group {stored}. Give that as --group-id.")
        deadline = time.monotonic() + _SESSION_SECONDS
        while members := member_count(self._cluster, self._group):
            if time.monotonic() > deadline:
                raise DriftlineError(
                    f"The stream is running: its group {self._group} has {members} member(s). Stop them first."
                )
            time.sleep(0.2)

    def has_group(self) -> bool:
        return bool(self._group_offsets())

    def learner(self, partition: int) -> Learner:
        """As of the latest commit. The service may be running."""
        return self._stored(partition).task.learner

    def roll_back(self, learners: Sequence[Learner]) -> None:
        """Give each partition its learner. Waiting rows, counts and positions stay."""
        # A suspended instance must not take its copy in memory to be current.
        self._set_offsets(self._group_offsets(), new_state_token())
        for partition, learner in enumerate(learners):
            stored = self._stored(partition)
            stored.task.replace_learner(learner)
            for writes in stored.log.rewrite(snapshot(stored.task), stored.progress):
                self._transactions.commit([Send(self._topics.state, partition, writes)])

    def reset(self, keep_offsets: bool) -> None:
        """Nothing here reads a value, so it works on state that is damaged or newer."""
        tombstones = [
            Send(
                self._topics.state, partition, [(key, None) for key in self._reader.index(partition).offsets]
            )
            for partition in range(self.partitions)
        ]
        if tombstones:
            self._transactions.commit(tombstones)
        # Last, because marked offsets without state stop the service: a reset cut short is noticed.
        offsets = self._group_offsets()
        # The sources will be copied again, so the old copies are skipped.
        copies = [
            (topic, number)
            for topic in copies_of(self._topics)
            for number in range(partition_count(self._cluster, topic) or 0)
        ]
        kept = offsets if keep_offsets else {}
        self._set_offsets(
            start_offsets(self._cluster, offsets)
            | end_offsets(self._cluster, copies, committed=False)
            | kept,
            "",
        )

    def _stored_group(self) -> str:
        """Empty if the state is absent or unreadable."""
        manifest = self._reader.index(0).manifest if self.partitions else None
        try:
            return read_manifest(manifest or b"").progress.group
        except ArchiveError:
            return ""

    def _stored(self, partition: int) -> PartitionState:
        if (stored := self._reader.restore(partition)) is None:
            raise BadInputError(
                f"{self._topics.state}, partition {partition}, holds no state. `serve --load-model` seeds a new stream."
            )
        return stored

    def _group_offsets(self) -> dict[TopicPartitionKey, int]:
        request = [ConsumerGroupTopicPartitions(self._group)]
        answers = self._cluster.admin().list_consumer_group_offsets(request, require_stable=True)
        listed = answers[self._group].result().topic_partitions
        return {(one.topic, one.partition): one.offset for one in listed if one.offset >= 0}

    def _set_offsets(self, offsets: dict[TopicPartitionKey, int], metadata: str) -> None:
        if not offsets:
            return
        wanted = [TopicPartition(*place, offset, metadata) for place, offset in offsets.items()]
        answers = self._cluster.admin().alter_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(self._group, wanted)]
        )
        for answer in answers[self._group].result().topic_partitions:
            if answer.error:
                raise KafkaException(answer.error)


@contextmanager
def maintaining(cluster: Cluster, topics: Topics, group: str) -> Iterator[Maintenance]:
    cluster.check_reachable()
    try:
        with closing(StateReader(cluster, topics.state, group)) as reader:
            yield Maintenance(cluster, topics, group, reader)
    except KafkaException as exception:
        cause = cluster.redact(exception.args[0].str().rstrip("."))
        raise DriftlineError(
            f"Kafka refused or failed: {cause}. It is safe to run the command again."
        ) from exception
