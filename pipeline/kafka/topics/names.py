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
from driftline.pipeline.kafka.topics.roles import ROLES

__all__ = ["ROLES", "Topics", "ensure_topic", "partition_count"]

log = logging.getLogger(__name__)

_LEGAL_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_REFUSED_SETTING = (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST)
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
    outcomes: str
    models: str
    create: bool = True

    @classmethod
    def of(cls, stream: str, *, create: bool = True, **overrides: str | None) -> Self:
        """The topics `STREAM.ROLE`, except for the roles that are given a name."""
        names = {role.name: f"{stream}.{role.suffix}" for role in ROLES.values()}
        names.update((role, name) for role, name in overrides.items() if name is not None)
        return cls(stream, create=create, **names)

    def __post_init__(self) -> None:
        for name in (self.stream, *(getattr(self, role) for role in ROLES)):
            if not _LEGAL_NAME.fullmatch(name):
                raise BadInputError(
                    f"{name!r} cannot name a topic. Use 1 to 249 of A-Z, a-z, 0-9, '.', '_' and '-'."
                )
        self.require_distinct()

    def require_distinct(self, *optional: str) -> None:
        """Refuse a topic with two roles, unless they are the two inputs.

        An optional role counts only if it is given here: a user's own topic may well be called STREAM.outcomes.
        """
        roles: dict[str, str] = {}
        for role in ROLES.values():
            if role.is_optional and role.name not in optional:
                continue
            name = getattr(self, role.name)
            first = roles.setdefault(name, role.suffix)
            if first != role.suffix and (first, role.suffix) != ("features", "labels"):
                raise BadInputError(
                    f"The topic {name} is given two roles. Name another with --{first}-topic or "
                    f"--{role.suffix}-topic."
                )


def partition_count(cluster: Cluster, name: str) -> int | None:
    """None if there is no such topic."""
    topic = _describe(cluster, name)
    if topic.error is not None and topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        return None
    return len(topic.partitions) or _await_leaders(cluster, name)


def ensure_topic(
    cluster: Cluster,
    name: str,
    *,
    partitions: int,
    create: bool,
    config: Mapping[str, str] | None = None,
    tuning: Mapping[str, str] | None = None,
) -> int:
    """The topic's real partition count. The other arguments apply only if it has to be created.

    `tuning` holds the settings that the topic can do without. Managed clusters refuse some of them.
    """
    if count := partition_count(cluster, name):
        return count
    settings = {**(config or {}), **(tuning or {})}
    wanted = ", ".join([f"{partitions} partition(s)", *(f"{k}={v}" for k, v in settings.items())])
    if not create:
        raise BadInputError(
            f"The topic {name} does not exist, and --no-create-topics is set. Create it with {wanted}."
        )
    topic = NewTopic(name, num_partitions=partitions, replication_factor=-1, config=settings)
    try:
        cluster.admin().create_topics([topic], request_timeout=_PATIENCE_SECONDS)[name].result()
        log.info("Created the topic %s with %s", name, wanted)
    except KafkaException as failure:
        error = failure.args[0]
        if tuning and error.code() in _REFUSED_SETTING:
            log.warning(
                "Creating %s without %s, as the cluster says: %s", name, ", ".join(tuning), error.str()
            )
            return ensure_topic(cluster, name, partitions=partitions, create=True, config=config)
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
            f"This user lacks the Describe right on the topic {name}. Grant the ACLs in docs/deploy.md."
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
