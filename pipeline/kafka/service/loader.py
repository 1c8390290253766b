"""Makes an assigned partition ready for work: from the task still in memory, from its state, or afresh."""

import logging
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from driftline.models.errors import BadInputError
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import (
    REQUEST_SECONDS,
    TopicPartitionKey,
    end_offsets,
    is_state_token,
    member_count,
    start_offsets,
    topic_ids,
)
from driftline.pipeline.kafka.input.inbox import Decode, Decoded, Inbox, limiting_classes
from driftline.pipeline.kafka.input.repartition import decode_copied_features, decode_copied_labels
from driftline.pipeline.kafka.service.partition import Partition, place_name
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.state.changelog import Progress, StateLog
from driftline.pipeline.kafka.state.restore import START_OVER, StateError, StateReader, Stored
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import Codec
from driftline.schemas.messages import FeatureBatch, LabelBatch

log = logging.getLogger(__name__)


class PartitionLoader:
    """Runs on a thread of its own, because a large state takes a while."""

    def __init__(
        self,
        cluster: Cluster,
        layout: Layout,
        codec: Codec,
        settings: ServiceSettings,
        group: str,
        reader: StateReader,
    ) -> None:
        self._cluster, self._layout, self._codec, self._settings = cluster, layout, codec, settings
        self._group, self._reader = group, reader

    def is_current(self, partition: Partition) -> bool:
        """Whether nobody has changed the partition's state since this instance last had it."""
        place = partition.features.place
        return partition.mark is not None and self._committed([place])[place].metadata == partition.mark

    def open(self, number: int) -> Partition:
        layout = self._layout
        sources = layout.places(*layout.sources) if number == 0 else []
        places = [(topic, number) for topic in layout.inputs] + sources
        committed = self._committed(places)
        stored = self._reader.restore(number) or self._fresh(number, committed)
        topics = {topic for topic, _ in places}
        self._check(stored, topics)
        self._claim(stored.progress, topics)
        stored.task.settings = self._settings.join
        compile_kernels(stored.task.learner)
        positions = self._positions(stored.progress, committed)

        def inbox(place: TopicPartitionKey, decode: Decode[Decoded], empty: Decoded) -> Inbox[Decoded]:
            return Inbox(place, positions[place], decode, empty, self._settings.max_bad_run)

        codec = self._codec
        read_features = decode_copied_features if layout.sources else codec.decode_features
        read_labels = decode_copied_labels if layout.sources else codec.decode_labels
        copied: list[Inbox[Any]] = [
            inbox(place, codec.decode_features, FeatureBatch.empty())
            if place[0] == layout.topics.features
            else inbox(place, codec.decode_labels, LabelBatch.empty())
            for place in sources
        ]
        partition = Partition(
            stored,
            layout,
            inbox(places[0], read_features, FeatureBatch.empty()),
            inbox(places[1], limiting_classes(read_labels, stored.task.classes), LabelBatch.empty()),
            copied,
        )
        partition.mark = committed[places[0]].metadata or None
        return partition

    def _committed(self, places: list[TopicPartitionKey]) -> dict[TopicPartitionKey, TopicPartition]:
        """Waits for any transaction that holds these offsets to be decided."""
        answers = self._reader.consumer.committed(
            [TopicPartition(*place) for place in places], REQUEST_SECONDS
        )
        if errors := [answer.error for answer in answers if answer.error]:
            raise KafkaException(errors[0])
        return {(answer.topic, answer.partition): answer for answer in answers}

    def _fresh(self, number: int, committed: dict[TopicPartitionKey, TopicPartition]) -> Stored:
        if any(is_state_token(offset.metadata) for offset in committed.values()):
            raise StateError(
                f"The state in {self._layout.topics.state}, partition {number}, is gone, though the group has "
                f"worked on that partition. Was the topic deleted, or is --state-topic wrong? {START_OVER}"
            )
        learner = self._settings.learner.fresh(number, self._layout.partitions)
        return Stored(Task(learner, self._settings.join, number), StateLog(), Progress())

    def _check(self, stored: Stored, topics: set[str]) -> None:
        where = f"The state in {self._layout.topics.state}"
        if difference := self._settings.learner.difference_from(stored.task.learner):
            raise BadInputError(
                f"{where} holds {difference}. Leave that flag out to go on with it. {START_OVER}"
            )
        read_before = stored.progress.topic_ids.keys()
        if read_before and read_before != topics:
            raise BadInputError(
                f"{where} was learned from {', '.join(sorted(read_before))}, which are not this run's inputs. "
                f"Use the same topics and --repartition as before. {START_OVER}"
            )

    def _claim(self, progress: Progress, topics: set[str]) -> None:
        if progress.group not in ("", self._group) and member_count(self._cluster, progress.group):
            raise BadInputError(
                f"The group {progress.group} is serving this stream, and two groups would spoil its state. "
                "Use that --group-id, or another --stream."
            )
        progress.group = self._group
        for topic, topic_id in topic_ids(self._cluster, topics).items():
            if progress.topic_ids.setdefault(topic, topic_id) != topic_id:
                raise StateError(
                    f"{topic} was deleted and made again, so the stored offsets are not its own. {START_OVER}"
                )

    def _positions(
        self, progress: Progress, committed: dict[TopicPartitionKey, TopicPartition]
    ) -> dict[TopicPartitionKey, list[int]]:
        """Where to read from. The state decides; a stream without state starts at its group's offsets."""
        starts = start_offsets(self._cluster, committed)
        ends = end_offsets(self._cluster, committed, committed=False)
        positions = {}
        for place, start in starts.items():
            first = committed[place].offset if committed[place].offset >= 0 else start
            offset, lettered = progress.positions.setdefault(place_name(place), [first, first])
            if offset > ends[place]:
                raise StateError(
                    f"{place[0]}, partition {place[1]}, ends at offset {ends[place]}, but it was processed up to "
                    f"{offset}. Has the broker lost messages? {START_OVER}"
                )
            if (gap := start - max(offset, lettered)) > 0:
                progress.skipped_offsets += gap
                log.error(
                    "Retention deleted %d offsets of %s, partition %d, before they were read", gap, *place
                )
            positions[place] = [max(offset, start), lettered]
        return positions
