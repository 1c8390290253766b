"""Where `--stop-at-end` stops."""

from collections.abc import Sequence

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey, end_offsets
from driftline.pipeline.kafka.service.partition import Partition
from driftline.pipeline.kafka.topics.layout import Layout


class StopAtEnd:
    """The user's topics end where they did at the start. The copies of `--repartition` end when the copying has.

    An instance works on until one of its partitions knows that everything is copied.
    """

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster, self._layout = cluster, layout
        self._ends: dict[TopicPartitionKey, int] = {}

    def set_end_offsets(self, partitions: Sequence[Partition]) -> None:
        """Give the inboxes their ends, as far as those are known."""
        layout, topics = self._layout, self._layout.topics
        if not self._ends:
            self._ends = end_offsets(
                self._cluster, layout.places(topics.features, topics.labels), committed=True
            )
        if layout.sources and (layout.inputs[0], 0) not in self._ends:
            copied = [partition.has_copied(self._ends) for partition in partitions]
            if any(copied):
                self._ends |= end_offsets(self._cluster, layout.places(*layout.inputs), committed=False)
        for partition in partitions:
            for inbox in partition.inboxes:
                inbox.end = self._ends.get(inbox.place)
