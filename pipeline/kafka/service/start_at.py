"""Where `--start-at` begins a new stream."""

from collections.abc import Sequence
from contextlib import closing
from time import monotonic

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import GuardedClient
from driftline.pipeline.kafka.client.offsets import (
    REQUEST_SECONDS,
    TopicPartitionKey,
    end_offsets,
    start_offsets,
)
from driftline.pipeline.kafka.service.inputs import Input
from driftline.pipeline.kafka.service.settings import StartAt
from driftline.pipeline.kafka.state.topic import next_messages
from driftline.pipeline.kafka.topics.layout import Layout

_PATIENCE_SECONDS = 30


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

    settings = {"group.id": group, "enable.partition.eof": True}
    with closing(GuardedClient(lambda: cluster.consumer(settings))) as consumer:
        found = {place: ends[place] for place in places} | _by_timestamp(consumer, places, start_at)
        if found != starts:
            return {one.name: found[one.place] for one in inputs}
        return {
            one.name: _by_event_time(consumer, one, start_at, range(starts[one.place], ends[one.place]))
            for one in inputs
        }


def _by_timestamp(
    consumer: GuardedClient[Consumer], places: Sequence[TopicPartitionKey], time: int
) -> dict[TopicPartitionKey, int]:
    """The offset of the first message that was written at `time` or later, where there is one."""
    asked = [TopicPartition(*place, max(time, 0)) for place in places]
    answers = consumer.call(
        "look up --start-at",
        REQUEST_SECONDS + 1,
        lambda client: client.offsets_for_times(asked, REQUEST_SECONDS),
    )
    if errors := [answer.error for answer in answers if answer.error]:
        raise KafkaException(errors[0])
    return {(answer.topic, answer.partition): answer.offset for answer in answers if answer.offset >= 0}


def _by_event_time(consumer: GuardedClient[Consumer], source: Input, time: int, offsets: range) -> int:
    """The first of these offsets whose message is dated `time` or later, or else their end."""
    what, start = f"read {source.name}", TopicPartition(*source.place, offsets.start)
    consumer.call(what, REQUEST_SECONDS, lambda client: client.assign([start]))
    heard = monotonic()
    while monotonic() - heard < _PATIENCE_SECONDS:
        fetched = consumer.call(what, REQUEST_SECONDS, next_messages)
        if messages := [message for message in fetched if not message.error()]:
            batch, rejections = source.decode(messages)
            good = np.delete([one.offset() or 0 for one in messages], [one.index for one in rejections])
            if len(later := good[batch.times >= time]):
                return int(later[0])
            heard = monotonic()
        for error in filter(None, (message.error() for message in fetched)):
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            return offsets.stop
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"{source.name} gave nothing"))
