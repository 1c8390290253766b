"""Reads the committed messages of one topic, without joining a consumer group."""

from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import is_unseen
from driftline.pipeline.kafka.topics.names import partition_count

_BATCH = 1_000
_LOOKUP_SECONDS = 10


def tail(
    cluster: Cluster, topic: str, *, group: str, from_beginning: bool, stop_at_end: bool
) -> Iterator[list[Message]]:
    """Batches as they come. The client needs a `group`, but never joins it and commits nothing."""
    count = partition_count(cluster, topic)
    if count is None:
        raise BadInputError(
            f"The topic {topic} does not exist. Check --stream and the topic's name, or start `driftline serve` first."
        )
    settings = {"group.id": group, "enable.partition.eof": stop_at_end, "auto.offset.reset": "earliest"}
    with closing(cluster.consumer({**settings, "fetch.wait.max.ms": 100})) as consumer:
        try:
            ends = {partition: _end(consumer, topic, partition) for partition in range(count)}
            starts = dict.fromkeys(ends, OFFSET_BEGINNING) if from_beginning else ends
            consumer.assign([TopicPartition(topic, partition, start) for partition, start in starts.items()])
            yield from _batches(consumer, ends, stop_at_end)
        except KafkaException as failure:
            raise DriftlineError(
                f"Cannot read {topic}: {failure.args[0].str()}. Check the brokers and this user's Read right."
            ) from None


def _end(consumer: Consumer, topic: str, partition: int) -> int:
    return consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=_LOOKUP_SECONDS)[1]


def _batches(consumer: Consumer, ends: dict[int, int], stop_at_end: bool) -> Iterator[list[Message]]:
    unfinished: set[int | None] = set(ends)
    next_offsets: dict[int, int] = {}
    while unfinished:
        batch = []
        for message in consumer.consume(_BATCH, 0.1):
            error, partition = message.error(), message.partition()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            if error or (stop_at_end and (message.offset() or 0) >= ends[partition or 0]):
                unfinished.discard(partition)
            elif is_unseen(message, next_offsets):
                batch.append(message)
        if batch:
            yield batch
