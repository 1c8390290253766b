"""Questions to the brokers about partitions and groups, and the mark that the service leaves on its offsets."""

import secrets
from collections.abc import Iterable

from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec

from driftline.pipeline.kafka.client.cluster import Cluster

TopicPartitionKey = tuple[str, int]  # a topic and a partition

REQUEST_SECONDS = 5

_MARK_PREFIX = "driftline:"


def new_state_token() -> str:
    """Metadata for committed offsets. It says that there is state, and it changes whenever the state does."""
    return _MARK_PREFIX + secrets.token_hex(8)


def is_state_token(metadata: str | None) -> bool:
    return (metadata or "").startswith(_MARK_PREFIX)


def member_count(cluster: Cluster, group: str) -> int:
    answers = cluster.admin().describe_consumer_groups([group], request_timeout=REQUEST_SECONDS)
    return len(answers[group].result().members)


def topic_ids(cluster: Cluster, topics: Iterable[str]) -> dict[str, str]:
    answers = cluster.admin().describe_topics(TopicCollection(list(topics)), request_timeout=REQUEST_SECONDS)
    return {topic: str(answer.result().topic_id) for topic, answer in answers.items()}


def start_offsets(cluster: Cluster, places: Iterable[TopicPartitionKey]) -> dict[TopicPartitionKey, int]:
    return _list(cluster, places, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)


def end_offsets(
    cluster: Cluster, places: Iterable[TopicPartitionKey], *, committed: bool
) -> dict[TopicPartitionKey, int]:
    """With `committed`, a partition ends where its first open transaction begins."""
    level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
    return _list(cluster, places, OffsetSpec.latest(), level)


def _list(
    cluster: Cluster, places: Iterable[TopicPartitionKey], spec: OffsetSpec, level: IsolationLevel
) -> dict[TopicPartitionKey, int]:
    wanted = {TopicPartition(*place): spec for place in places}
    if not wanted:
        return {}
    answers = cluster.admin().list_offsets(wanted, isolation_level=level, request_timeout=REQUEST_SECONDS)
    return {(asked.topic, asked.partition): answer.result().offset for asked, answer in answers.items()}
