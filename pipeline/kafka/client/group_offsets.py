"""Reading and setting a consumer group's committed offsets from outside the group."""

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, TopicPartitionKey, ask


def list_group_offsets(cluster: Cluster, group: str, *, stable: bool) -> list[TopicPartition]:
    """With `stable`, it waits for transactions that hold offsets, which a busy group always has."""

    def request(admin: AdminClient) -> list[TopicPartition]:
        wanted = [ConsumerGroupTopicPartitions(group)]
        answers = admin.list_consumer_group_offsets(
            wanted, require_stable=stable, request_timeout=REQUEST_SECONDS
        )
        return [one for one in answers[group].result().topic_partitions or () if one.offset >= 0]

    return ask(cluster, f"read the offsets of the group {group}", request)


def group_offsets(cluster: Cluster, group: str, *, stable: bool = True) -> dict[TopicPartitionKey, int]:
    return {
        (one.topic, one.partition): one.offset for one in list_group_offsets(cluster, group, stable=stable)
    }


def set_group_offsets(cluster: Cluster, group: str, offsets: list[TopicPartition]) -> None:
    """The group must have no members."""

    def request(admin: AdminClient) -> None:
        wanted = [ConsumerGroupTopicPartitions(group, offsets)]
        answers = admin.alter_consumer_group_offsets(wanted, request_timeout=REQUEST_SECONDS)
        for answer in answers[group].result().topic_partitions:
            if answer.error:
                raise KafkaException(answer.error)

    if offsets:
        ask(cluster, f"set the offsets of the group {group}", request)
