"""Reading and setting a consumer group's committed offsets from outside the group."""

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey


def group_offsets(cluster: Cluster, group: str, *, stable: bool = True) -> dict[TopicPartitionKey, int]:
    """With `stable`, it waits for transactions that hold offsets, which a busy group always has."""
    request = [ConsumerGroupTopicPartitions(group)]
    answers = cluster.admin().list_consumer_group_offsets(request, require_stable=stable)
    listed = answers[group].result().topic_partitions or []
    return {(one.topic, one.partition): one.offset for one in listed if one.offset >= 0}


def set_group_offsets(cluster: Cluster, group: str, offsets: list[TopicPartition]) -> None:
    """The group must have no members."""
    if not offsets:
        return
    answers = cluster.admin().alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, offsets)])
    for answer in answers[group].result().topic_partitions:
        if answer.error:
            raise KafkaException(answer.error)
