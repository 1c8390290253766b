"""A stream's topics as the service needs them: there, equally partitioned, and the state compacted."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource

from driftline.models.errors import BadInputError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, TopicPartitionKey
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic, partition_count
from driftline.pipeline.kafka.topics.roles import ROLES

log = logging.getLogger(__name__)


def copies_of(topics: Topics) -> tuple[str, str]:
    """The internal topics of `--repartition`."""
    return f"{topics.stream}.features-by-id", f"{topics.stream}.labels-by-id"


@dataclass(frozen=True, slots=True)
class Layout:
    topics: Topics
    inputs: tuple[str, str]  # the features and labels that tasks read
    sources: tuple[str, ...]  # the features and labels that are copied to those; none without repartitioning
    counts: Mapping[str, int]

    @property
    def partitions(self) -> int:
        return self.counts[self.topics.state]

    def places(self, *topics: str) -> list[TopicPartitionKey]:
        return [(topic, partition) for topic in topics for partition in range(self.counts[topic])]

    def copied_by(self, partition: int, source: str, is_spread: bool) -> range:
        """The partitions of a user's topic that the owner of this partition copies."""
        if is_spread:
            return range(partition, self.counts[source], self.partitions)
        return range(self.counts[source] if partition == 0 else 0)

    def output(self, topic: str, partition: int) -> TopicPartitionKey:
        return topic, partition % self.counts[topic]

    def check_unchanged(self, consumer: Consumer) -> None:
        theirs = self.topics.features, self.topics.labels
        for topic in (*self.inputs, *self.sources, self.topics.state):
            described = consumer.list_topics(topic, timeout=0.5).topics[topic]
            # A broker that is starting up may know of none for a moment.
            if (count := len(described.partitions)) not in (0, self.counts[topic]):
                is_copied = topic in self.sources or (self.partitions == 1 and topic in theirs)
                remedy = "Start the service again." if is_copied else _EQUALISE
                raise BadInputError(f"{topic} went from {self.counts[topic]} to {count} partitions. {remedy}")


_EQUALISE = (
    "The features, the labels and the state need equal partition counts. Add partitions until they have, and "
    "expect labels to miss the waiting rows whose keys have moved. For fewer, run `driftline reset`, "
    "and delete the state topic and any -by-id topics."
)


def prepare_layout(
    cluster: Cluster,
    topics: Topics,
    partitions: int,
    repartition: int | None,
    optional: Mapping[str, Mapping[str, str]] | None = None,
) -> Layout:
    """Create what is missing, and refuse what cannot work. `partitions` counts only if neither input exists.

    `optional` has the optional roles that are in use, each with any settings that its flag implies.
    """
    optional, counts = optional or {}, {}
    topics.require_distinct(*optional)

    def ensure(role: str, wanted: int, name: str | None = None) -> int:
        name, config = name or getattr(topics, role), {**ROLES[role].required, **optional.get(role, {})}
        counts[name] = ensure_topic(
            cluster, name, partitions=wanted, create=topics.create, config=config, tuning=ROLES[role].tuning
        )
        if ROLES[role].required.get("cleanup.policy") == "compact":
            _check_compacted(cluster, name)
        return counts[name]

    theirs = topics.features, topics.labels
    partitions = ensure("features", partition_count(cluster, topics.labels) or partitions)
    if ensure("labels", partitions) != partitions and not repartition:
        raise BadInputError(
            f"{topics.features} has {partitions} partitions and {topics.labels} has {counts[topics.labels]}, so a "
            "row and its label would not meet. Give them equal counts, pass --repartition N, or serve them as a "
            "new stream without --separate-models and --shared-model."
        )
    inputs, partitions = (copies_of(topics), repartition) if repartition else (theirs, partitions)
    for role, topic in (("state", topics.state), ("features", inputs[0]), ("labels", inputs[1])):
        if ensure(role, partitions, topic) != partitions:
            wanted = (
                f"the copies of the inputs are to have {partitions}"
                if repartition
                else f"the inputs have {partitions}"
            )
            raise BadInputError(f"{topic} has {counts[topic]} partitions, but {wanted}. {_EQUALISE}")
    for role in ("predictions", "events", "dead_letters"):
        ensure(role, partitions)
    for role in optional:
        if (count := ensure(role, partitions)) != partitions:
            raise BadInputError(
                f"{getattr(topics, role)} has {count} partitions, and needs as many as the state: {partitions}."
            )
    return Layout(topics, inputs, theirs if repartition else (), counts)


def _check_compacted(cluster: Cluster, topic: str) -> None:
    resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
    try:
        config = (
            cluster.admin().describe_configs([resource], request_timeout=REQUEST_SECONDS)[resource].result()
        )
    except KafkaException as exception:
        if exception.args[0].code() != KafkaError._UNSUPPORTED_FEATURE:
            log.warning("Cannot check that %s has cleanup.policy=compact: %s", topic, exception.args[0].str())
        return
    if (policy := config["cleanup.policy"].value) != "compact":
        raise BadInputError(
            f"{topic} has cleanup.policy={policy}, so retention would delete the model. Set it to compact."
        )
