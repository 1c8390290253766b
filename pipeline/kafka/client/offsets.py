"""Requests about offsets, topics and groups, and the state token that the service commits with its offsets."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import GuardedClient, Worker, result_within

Answer = TypeVar("Answer")
TopicPartitionKey = tuple[str, int]  # a topic and a partition

REQUEST_SECONDS = 5

_TOKEN_PREFIX = "driftline:"


def new_state_token() -> str:
    """Metadata for committed offsets. It says that there is state, and it changes whenever the state does."""
    return _TOKEN_PREFIX + secrets.token_hex(8)


def is_state_token(metadata: str | None) -> bool:
    return (metadata or "").startswith(_TOKEN_PREFIX)


def ask(cluster: Cluster, what: str, request: Callable[[AdminClient], Answer]) -> Answer:
    """Run an admin request that is safe to repeat, under a deadline. `what` completes "trying to ...".

    After a failure it is tried once more on a new client. An admin client never learns that leaders have moved,
    so the old one would go on failing with "Leader epoch is older than broker epoch".
    """

    def attempt() -> Answer:
        answer = Worker("kafka-admin").finish(lambda: request(cluster.admin()))
        try:
            return result_within(answer, what, REQUEST_SECONDS + 1)
        except KafkaException:
            cluster.discard_admin()
            raise

    with suppress(KafkaException):
        return attempt()
    return attempt()


def member_count(cluster: Cluster, group: str) -> int:
    def request(admin: AdminClient) -> int:
        answers = admin.describe_consumer_groups([group], request_timeout=REQUEST_SECONDS)
        return len(answers[group].result().members)

    return ask(cluster, f"describe the group {group}", request)


def topic_ids(cluster: Cluster, topics: Iterable[str]) -> dict[str, str]:
    wanted = TopicCollection(list(topics))

    def request(admin: AdminClient) -> dict[str, str]:
        answers = admin.describe_topics(wanted, request_timeout=REQUEST_SECONDS)
        return {topic: str(answer.result().topic_id) for topic, answer in answers.items()}

    return ask(cluster, "describe the topics", request)


def committed_offsets(
    cluster: Cluster, group: str, places: Iterable[TopicPartitionKey]
) -> dict[TopicPartitionKey, TopicPartition]:
    """The group's offsets, with their metadata. Waits for any transaction that holds them to be decided."""
    wanted = [TopicPartition(*place) for place in dict.fromkeys(places)]
    consumer = GuardedClient(lambda: cluster.consumer({"group.id": group}))
    try:
        answers = consumer.call(
            "read the group's offsets",
            REQUEST_SECONDS + 1,
            lambda client: client.committed(wanted, REQUEST_SECONDS),
        )
    finally:
        consumer.discard()
    if errors := [answer.error for answer in answers if answer.error]:
        raise KafkaException(errors[0])
    return {(answer.topic, answer.partition): answer for answer in answers}


def start_offsets(cluster: Cluster, places: Iterable[TopicPartitionKey]) -> dict[TopicPartitionKey, int]:
    return _list(cluster, dict.fromkeys(places, OffsetSpec.earliest()), IsolationLevel.READ_UNCOMMITTED)


def end_offsets(
    cluster: Cluster, places: Iterable[TopicPartitionKey], *, committed: bool
) -> dict[TopicPartitionKey, int]:
    """With `committed`, a partition ends where its first open transaction begins."""
    level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
    return _list(cluster, dict.fromkeys(places, OffsetSpec.latest()), level)


def offsets_at(cluster: Cluster, times: Mapping[TopicPartitionKey, int]) -> dict[TopicPartitionKey, int]:
    """Each partition's first offset with at least this timestamp. Where it cannot tell, the first of all."""
    specs = {place: OffsetSpec.for_timestamp(time) for place, time in times.items()}
    found = _list(cluster, specs, IsolationLevel.READ_UNCOMMITTED, may_lack=True)
    return found | start_offsets(cluster, [place for place, offset in found.items() if offset < 0])


def _list(
    cluster: Cluster,
    specs: Mapping[TopicPartitionKey, OffsetSpec],
    level: IsolationLevel,
    may_lack: bool = False,
) -> dict[TopicPartitionKey, int]:
    wanted = {TopicPartition(*place): spec for place, spec in specs.items()}

    def request(admin: AdminClient) -> dict[TopicPartitionKey, int]:
        answers = admin.list_offsets(wanted, isolation_level=level, request_timeout=REQUEST_SECONDS)
        found = {(asked.topic, asked.partition): answer.result().offset for asked, answer in answers.items()}
        # When one of several leaders does not answer, the client gives its partitions a negative offset and no error.
        for (topic, partition), offset in found.items():
            if offset < 0 and not may_lack:
                problem = f"the leader of {topic}, partition {partition}, gave no offset ({offset})"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, problem))
        return found

    return ask(cluster, "list offsets", request) if wanted else {}


def is_unseen(message: Message, next_offsets: dict[int, int]) -> bool:
    """Whether a record is not a repeat, which a client may give when a partition's leader changes.

    `next_offsets` is by partition, and is moved past the record.
    """
    partition, offset = message.partition() or 0, message.offset() or 0
    if offset < next_offsets.get(partition, 0):
        return False
    next_offsets[partition] = offset + 1
    return True
