"""Checks a partition's stored offsets against what the brokers hold, and finds where to go on reading."""

import logging
from collections.abc import Mapping, Sequence

from confluent_kafka import TopicPartition

from driftline.models.errors import BadInputError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import (
    TopicPartitionKey,
    end_offsets,
    is_state_token,
    start_offsets,
    topic_ids,
)
from driftline.pipeline.kafka.service.inputs import Input
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.restore import START_OVER, StateError
from driftline.pipeline.kafka.topics.layout import Layout

log = logging.getLogger(__name__)

_NO_TOPIC_ID = "A" * 22  # all zeros, from a broker before Kafka 2.8


class InputOffsets:
    def __init__(
        self,
        cluster: Cluster,
        layout: Layout,
        group: str,
        committed: Mapping[TopicPartitionKey, TopicPartition],
    ) -> None:
        """Asks the brokers about each input partition in `committed`, which has the group's offsets."""
        self.committed = committed
        self._cluster, self._layout, self._group = cluster, layout, group
        self._starts = start_offsets(cluster, committed)
        self._ends = end_offsets(cluster, committed, committed=False)
        self.topic_ids = topic_ids(cluster, {*layout.inputs, *layout.sources})

    def check(self, progress: Progress, inputs: Sequence[Input]) -> None:
        """Refuse a state whose offsets are not those of these inputs."""
        where, read_before = f"The state in {self._layout.topics.state}", progress.topic_ids.keys()
        layout = self._layout
        # A stream of one partition may have read the user's topics directly before it began to copy them.
        needed = layout.sources if layout.sources and layout.partitions == 1 else layout.inputs
        if read_before and not set(needed) <= read_before <= self.topic_ids.keys():
            raise BadInputError(
                f"{where} was learned from {', '.join(sorted(read_before))}, which are not this run's inputs. "
                "Use the same topics and --repartition as before, or another --stream."
            )
        for topic, topic_id in self.topic_ids.items():
            if len({topic_id, progress.topic_ids.get(topic, topic_id)} - {_NO_TOPIC_ID}) > 1:
                raise StateError(
                    f"{topic} was deleted and made again, so the stored offsets are not its own. {START_OVER}"
                )
        progress.topic_ids = dict(self.topic_ids)
        for one in inputs[:2] if progress.group == self._group else ():
            committed, (stored, *_) = self.committed[one.place], progress.positions.get(one.name, [0, 0])
            if is_state_token(committed.metadata) and committed.offset > stored:
                raise StateError(
                    f"{where} is damaged: it ends at offset {stored} of {one.name}, but was written up to "
                    f"{committed.offset}. Has the broker lost messages? {START_OVER}"
                )

    def position(self, progress: Progress, source: Input) -> list[int]:
        """Where to read from. The state decides; a stream without state starts at its group's offsets."""
        place, first = source.place, self._unread_from(source.place)
        offset, dead_letters_written_to, *recovered = progress.positions.setdefault(
            source.name, [first, first]
        )
        if offset > self._ends[place]:  # --start-at looks its offsets up later than these ends
            self._ends |= end_offsets(self._cluster, [place], committed=False)
        if offset > self._ends[place]:
            raise StateError(
                f"{place[0]}, partition {place[1]}, ends at offset {self._ends[place]}, but it was processed up "
                f"to {offset}. Has the broker lost messages? {START_OVER}"
            )
        if (gap := self._starts[place] - max(offset, dead_letters_written_to)) > 0:
            progress.skipped_offsets += gap
            log.error("Retention deleted %d offsets of %s, partition %d, before they were read", gap, *place)
        return [max(offset, self._starts[place]), dead_letters_written_to, *recovered]

    def first_backlog(self, progress: Progress, source: Input, is_new: bool) -> range:
        """The offsets that awaited the stream when it began, until they are all read. Call `position` first."""
        name, offset = f"{source.name}/backlog", progress.positions[source.name][0]
        if is_new and not source.is_copy and not progress.positions[source.name][1] > offset:
            progress.positions.setdefault(
                name, [max(offset, self._starts[source.place]), self._ends[source.place]]
            )
        backlog = range(*progress.positions.get(name, [0, 0])[:2])
        if offset >= backlog.stop:
            progress.positions.pop(name, None)
        return backlog

    def backlog_end(self, number: int) -> int:
        """The offset at which a task's features end, counting its share of the rows still to be copied."""
        layout = self._layout
        uncopied = sum(
            self._ends[place] - self._unread_from(place) for place in layout.places(*layout.sources[:1])
        )
        return self._ends[layout.inputs[0], number] + uncopied // layout.partitions

    def _unread_from(self, place: TopicPartitionKey) -> int:
        committed = self.committed[place].offset
        return committed if committed >= 0 else self._starts[place]
