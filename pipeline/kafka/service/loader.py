"""Makes assigned partitions ready for work: from the tasks still in memory, from their state, or afresh."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from driftline.models.errors import BadInputError
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.core.status import Observer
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
from driftline.pipeline.kafka.input.inbox import Inbox, limiting_classes
from driftline.pipeline.kafka.service.inputs import Input, inputs_of
from driftline.pipeline.kafka.service.partition import Partition
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.service.start_at import first_offsets
from driftline.pipeline.kafka.state.changelog import StateLog
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.restore import START_OVER, PartitionState, StateError, StateReader
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import Codec

log = logging.getLogger(__name__)

_NO_TOPIC_ID = "A" * 22  # all zeros, from a broker before Kafka 2.8


@dataclass(frozen=True, slots=True)
class _Inputs:
    """What the brokers say of the input partitions."""

    committed: Mapping[TopicPartitionKey, TopicPartition]
    starts: Mapping[TopicPartitionKey, int]
    ends: Mapping[TopicPartitionKey, int]
    topic_ids: Mapping[str, str]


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
        observer: Observer | None = None,
    ) -> None:
        self._cluster, self._layout, self._codec, self._settings = cluster, layout, codec, settings
        self._group, self._reader = group, reader

    def close(self) -> None:
        pass

    def periodic(self, partitions: Sequence[Partition]) -> None:
        pass

    def is_current(self, partition: Partition) -> bool:
        return self.are_current([partition])[0]

    def open(self, number: int) -> Partition:
        return next(self.open_all([number]))

    def are_current(self, partitions: Sequence[Partition]) -> list[bool]:
        """For each, whether nobody has changed its state since this instance last had it."""
        committed = self._committed([partition.features.place for partition in partitions])
        return [
            partition.token is not None and committed[partition.features.place].metadata == partition.token
            for partition in partitions
        ]

    def open_all(self, numbers: Sequence[int]) -> Iterator[Partition]:
        """The partitions in this order. They share each request to the brokers."""
        inputs = {number: inputs_of(number, self._layout, self._codec) for number in numbers}
        places = list({one.place for each in inputs.values() for one in each})
        # In this order, so that the state is no older than the offsets, and no newer than the inputs' ends.
        committed = self._committed(places)
        indexes = self._reader.topic.index(numbers)
        known = _Inputs(
            committed,
            start_offsets(self._cluster, places),
            end_offsets(self._cluster, places, committed=False),
            topic_ids(self._cluster, {*self._layout.inputs, *self._layout.sources}),
        )
        for number in numbers:
            state = self._reader.restore(number, indexes.pop(number)) or self._fresh(
                number, inputs[number], known
            )
            yield self._open(state, inputs[number], known)

    def _open(self, state: PartitionState, inputs: Sequence[Input], known: _Inputs) -> Partition:
        task, progress = state.task, state.progress
        configured = task.configure(self._settings.learner)
        self._check_inputs(progress, inputs, known)
        self._claim(progress)
        task.settings = self._settings.join
        for learner in task.models.learners.values():
            compile_kernels(learner)

        inboxes: dict[str, Inbox[Any]] = {}
        for one in inputs:
            decode = limiting_classes(one.decode, task.classes) if one is inputs[1] else one.decode
            position = self._position(progress, one, known)
            inboxes[one.name] = Inbox(one.place, position, decode, one.empty, self._settings.max_bad_run)
        partition = Partition(state, self._layout, inboxes)
        partition.token = known.committed[inputs[0].place].metadata or None
        if configured.changed:
            partition.save_whole()
        return partition

    def _committed(self, places: list[TopicPartitionKey]) -> dict[TopicPartitionKey, TopicPartition]:
        """Waits for any transaction that holds these offsets to be decided."""
        answers = self._reader.topic.consumer.committed(
            [TopicPartition(*place) for place in places], REQUEST_SECONDS
        )
        if errors := [answer.error for answer in answers if answer.error]:
            raise KafkaException(errors[0])
        return {(answer.topic, answer.partition): answer for answer in answers}

    def _fresh(self, number: int, inputs: Sequence[Input], known: _Inputs) -> PartitionState:
        layout, settings = self._layout, self._settings
        if is_state_token(known.committed[inputs[0].place].metadata):
            raise StateError(
                f"The state in {layout.topics.state}, partition {number}, is gone, though the group has "
                f"worked on that partition. Was the topic deleted, or is --state-topic wrong? {START_OVER}"
            )
        progress = Progress()
        if settings.start_at is not None and (theirs := [one for one in inputs if not one.is_copy]):
            offsets = first_offsets(self._cluster, layout, self._group, theirs, settings.start_at)
            progress.positions = {name: [offset, offset] for name, offset in offsets.items()}
        task = Task.start(settings.learner, settings.join, number, layout.partitions)
        return PartitionState(task, StateLog(), progress)

    def _check_inputs(self, progress: Progress, inputs: Sequence[Input], known: _Inputs) -> None:
        """Refuse a state whose offsets are not those of these inputs."""
        where, read_before = f"The state in {self._layout.topics.state}", progress.topic_ids.keys()
        if read_before and not {one.place[0] for one in inputs[:2]} <= read_before <= known.topic_ids.keys():
            raise BadInputError(
                f"{where} was learned from {', '.join(sorted(read_before))}, which are not this run's inputs. "
                "Use the same topics and --repartition as before, or another --stream."
            )
        for topic, topic_id in known.topic_ids.items():
            if _NO_TOPIC_ID != progress.topic_ids.get(topic, topic_id) != topic_id != _NO_TOPIC_ID:
                raise StateError(
                    f"{topic} was deleted and made again, so the stored offsets are not its own. {START_OVER}"
                )
        progress.topic_ids = dict(known.topic_ids)
        for one in inputs[:2]:
            committed, (stored, _) = known.committed[one.place], progress.positions.get(one.name, [0, 0])
            if (
                progress.group == self._group
                and is_state_token(committed.metadata)
                and committed.offset > stored
            ):
                raise StateError(
                    f"{where} is damaged: it ends at offset {stored} of {one.name}, but was written up to "
                    f"{committed.offset}. Has the broker lost messages? {START_OVER}"
                )

    def _claim(self, progress: Progress) -> None:
        if progress.group not in ("", self._group) and member_count(self._cluster, progress.group):
            raise BadInputError(
                f"The group {progress.group} is serving this stream, and two groups would spoil its state. "
                "Use that --group-id, or another --stream."
            )
        progress.group = self._group

    def _position(self, progress: Progress, source: Input, known: _Inputs) -> list[int]:
        """Where to read from. The state decides; a stream without state starts at its group's offsets."""
        place = source.place
        start, end, committed = known.starts[place], known.ends[place], known.committed[place].offset
        first = committed if committed >= 0 else start
        offset, dead_letters_written_to = progress.positions.setdefault(source.name, [first, first])
        # The ends are from before --start-at was looked up, or the state was read again.
        if offset > end and offset > (end := end_offsets(self._cluster, [place], committed=False)[place]):
            raise StateError(
                f"{place[0]}, partition {place[1]}, ends at offset {end}, but it was processed up to "
                f"{offset}. Has the broker lost messages? {START_OVER}"
            )
        if (gap := start - max(offset, dead_letters_written_to)) > 0:
            progress.skipped_offsets += gap
            log.error("Retention deleted %d offsets of %s, partition %d, before they were read", gap, *place)
        return [max(offset, start), dead_letters_written_to]
