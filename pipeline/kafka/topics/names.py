"""A stream's topics: their names, and finding or creating them."""

import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import TopicMetadata
from confluent_kafka.cimpl import NewTopic

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster

log = logging.getLogger(__name__)

ROLES = ("features", "labels", "predictions", "events", "dead_letters", "state")
_LEGAL_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_PATIENCE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Topics:
    stream: str
    features: str
    labels: str
    predictions: str
    events: str
    dead_letters: str
    state: str
    create: bool = True

    @classmethod
    def of(cls, stream: str, *, create: bool = True, **overrides: str | None) -> Self:
        """The topics `STREAM.ROLE`, except for the roles that are given a name."""
        names = {role: f"{stream}.{role.replace('_', '-')}" for role in ROLES}
        names.update((role, name) for role, name in overrides.items() if name is not None)
        return cls(stream, create=create, **names)

    def __post_init__(self) -> None:
        names = [getattr(self, role) for role in ROLES]
        for name in (self.stream, *names):
            if not _LEGAL_NAME.fullmatch(name):
                raise BadInputError(
                    f"{name!r} cannot name a topic. Use 1 to 249 of A-Z, a-z, 0-9, '.', '_' and '-'."
                )
            if names.count(name) > 1:
                raise BadInputError(
                    f"The topic {name} is given two roles. Give each role a topic of its own."
                )


def partition_count(cluster: Cluster, name: str) -> int | None:
    """None if there is no such topic."""
    topic = _describe(cluster, name)
    if topic.error is not None and topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        return None
    return len(topic.partitions) or _await_leaders(cluster, name)


def ensure_topic(
    cluster: Cluster, name: str, *, partitions: int, create: bool, config: Mapping[str, str] | None = None
) -> int:
    """The topic's real partition count. `partitions` and `config` apply only if it has to be created."""
    if count := partition_count(cluster, name):
        return count
    wanted = ", ".join([f"{partitions} partition(s)", *(f"{k}={v}" for k, v in (config or {}).items())])
    if not create:
        raise BadInputError(
            f"The topic {name} does not exist, and --no-create-topics is set. Create it with {wanted}."
        )
    topic = NewTopic(name, num_partitions=partitions, replication_factor=-1, config=dict(config or {}))
    try:
        cluster.admin().create_topics([topic], request_timeout=_PATIENCE_SECONDS)[name].result()
        log.info("Created the topic %s with %s", name, wanted)
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:  # another instance was faster
            cause = "this user lacks the Create right on it" if error.code() in _DENIED else error.str()
            raise DriftlineError(
                f"Cannot create the topic {name}: {cause}. Have it created with {wanted}."
            ) from None
    return _await_leaders(cluster, name)


def _describe(cluster: Cluster, name: str) -> TopicMetadata:
    try:
        topic: TopicMetadata = cluster.admin().list_topics(name, timeout=_PATIENCE_SECONDS).topics[name]
    except KafkaException as failure:
        raise DriftlineError(
            f"Cannot look up the topic {name} at {cluster.bootstrap_servers}: {failure.args[0].str()}. "
            "Check that Kafka is running."
        ) from None
    if topic.error is not None and topic.error.code() in _DENIED:
        raise DriftlineError(
            f"This user lacks the Describe right on the topic {name}. Grant the ACLs in docs/your-topics.md."
        )
    return topic


def _await_leaders(cluster: Cluster, name: str) -> int:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        partitions = _describe(cluster, name).partitions
        if partitions and all(partition.leader >= 0 for partition in partitions.values()):
            return len(partitions)
        time.sleep(0.05)
    raise DriftlineError(f"The topic {name} has partitions without a leader. Check the brokers' health.")
