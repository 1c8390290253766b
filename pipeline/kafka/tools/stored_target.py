"""What a stream's labels are, for the commands that work on its inputs without serving it."""

from confluent_kafka import KafkaException

from driftline.models.errors import DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.service.settings import group_of
from driftline.pipeline.kafka.service.stored_layout import read_stored_layout
from driftline.pipeline.kafka.topics.names import Topics


def stored_target(cluster: Cluster, topics: Topics) -> str | None:
    """None for a new stream, and for a user who may not read its state, as these commands need no such right."""
    cluster.check_reachable()
    try:
        progress = read_stored_layout(cluster, topics, group_of(topics.stream, None)).progress
    except (DriftlineError, KafkaException):
        return None
    return progress.target if progress else None
