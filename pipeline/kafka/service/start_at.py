"""Where `--start-at` begins a new stream."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import (
    REQUEST_SECONDS,
    TopicPartitionKey,
    end_offsets,
    start_offsets,
)
from driftline.pipeline.kafka.service.inputs import Input
from driftline.pipeline.kafka.service.settings import StartAt
from driftline.pipeline.kafka.topics.layout import Layout


def first_offsets(
    cluster: Cluster, layout: Layout, group: str, inputs: Sequence[Input], start_at: StartAt
) -> dict[str, int]:
    """For each of the user's input partitions, by its name.

    A time is looked up among the Kafka timestamps. If every message was written after it, as in topics that
    were filled with old data, those tell nothing, and event times decide.
    """
    if not inputs:
        return {}
    places = layout.places(*{layout.topics.features, layout.topics.labels})
    starts, ends = start_offsets(cluster, places), end_offsets(cluster, places, committed=True)
    if not isinstance(start_at, int):
        return {one.name: (starts if start_at == "earliest" else ends)[one.place] for one in inputs}

    with closing(cluster.consumer({"group.id": group})) as consumer:
        asked = [TopicPartition(*place, max(start_at, 0)) for place in places]
        found = {}
        for answer in consumer.offsets_for_times(asked, REQUEST_SECONDS):
            if answer.error:
                raise KafkaException(answer.error)
            place = answer.topic, answer.partition
            found[place] = answer.offset if answer.offset >= 0 else ends[place]
    if found != starts:
        return {one.name: found[one.place] for one in inputs}
    return {one.name: _by_event_time(cluster, group, one, start_at, starts, ends) for one in inputs}


def _by_event_time(
    cluster: Cluster,
    group: str,
    source: Input,
    time: int,
    starts: Mapping[TopicPartitionKey, int],
    ends: Mapping[TopicPartitionKey, int],
) -> int:
    """The offset of the first message that is dated `time` or later."""
    with closing(cluster.consumer({"group.id": group, "enable.partition.eof": True})) as consumer:
        consumer.assign([TopicPartition(*source.place, starts[source.place])])
        while (first := consumer.poll(30)) is not None:
            fetched = [first, *consumer.consume(8_192, 0)]
            if messages := [message for message in fetched if not message.error()]:
                batch, rejections = source.decode(messages)
                offsets = np.delete(
                    [one.offset() or 0 for one in messages], [one.index for one in rejections]
                )
                if len(later := offsets[batch.times >= time]):
                    return int(later[0])
            for error in filter(None, (message.error() for message in fetched)):
                if error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                return ends[source.place]
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"{source.name} gave nothing"))
