"""Finds out whether the two inputs' keys bring a row and its label to the same partition.

That matters only where each partition joins its own, with no --repartition.
"""

import logging
import math
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaException, consistent, murmur2

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import Worker
from driftline.pipeline.kafka.tools.check.sample import Decode, Sampler
from driftline.pipeline.kafka.topics.names import Topics
from driftline.schemas.codec import Codec

log = logging.getLogger(__name__)

_PARTITIONERS = {"murmur2 (Java's default)": murmur2, "CRC32 (librdkafka's default)": consistent}
_SAMPLE = 5_000  # the oldest messages of each input
_CONVINCING = 10
_ENOUGH_PAIRS = 40  # of rows and their labels, to trust the keys
_FIRST_SECONDS, _LONGEST_SECONDS = 2.0, 600.0  # between samples


class Placed(NamedTuple):
    id: str
    key: bytes | None
    partition: int


class KeyVerdict(NamedTuple):
    problem: str | None
    is_final: bool  # otherwise there are too few messages yet


class KeyCheck:
    """Samples the inputs, in the background, until it is sure."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        codec: Codec,
        group: str,
        partitions: int,
        is_new: bool,
        refuses: bool,
    ) -> None:
        """`partitions` is how many join apart. Without `refuses`, a problem is only logged."""
        self._sampler, self._topics, self._codec = Sampler(cluster, group, _SAMPLE, "earliest"), topics, codec
        self._partitions, self._is_new, self._refuses = partitions, is_new, refuses
        is_needless = partitions == 1 or topics.features == topics.labels
        self._next, self._seconds = math.inf if is_needless else 0.0, _FIRST_SECONDS
        self._verdict: Future[KeyVerdict] | None = None

    @property
    def is_sampling(self) -> bool:
        return self._verdict is not None

    def poll(self) -> None:
        """Raises BadInputError. It does not wait for Kafka."""
        if self._verdict is None:
            if time.monotonic() >= self._next:
                self._verdict = Worker("key-check").finish(self._sample)
        elif self._verdict.done():
            (problem, is_final), self._verdict = self._verdict.result(), None
            self._next = math.inf if is_final else time.monotonic() + self._seconds
            self._seconds = min(2 * self._seconds, _LONGEST_SECONDS)
            if problem:
                self._report(problem)

    def _report(self, problem: str) -> None:
        text = (
            f"{problem}, so labels would miss their rows. Key both inputs alike, or serve them as a new stream "
            f"without --separate-models and --shared-model, or with --repartition {self._partitions}."
        )
        if self._refuses:
            raise BadInputError(text)
        log.error("%s", text)

    def _sample(self) -> KeyVerdict:
        codec, features, labels = self._codec.copy(), self._topics.features, self._topics.labels
        with suppress(KafkaException, DriftlineError):  # the loop reports these
            samples = {
                features: self._placed(features, codec.decode_features),
                labels: self._placed(labels, codec.decode_labels),
            }
            return judge(samples, self._partitions, self._is_new)
        return KeyVerdict(None, False)

    def _placed(self, topic: str, decode: Decode) -> list[Placed]:
        placed = []
        for messages in self._sampler.messages(topic):
            batch, rejections = decode(messages)
            rejected = {rejection.index for rejection in rejections}
            good = (message for index, message in enumerate(messages) if index not in rejected)
            placed += [
                Placed(row_id, message.key(), message.partition() or 0)
                for row_id, message in zip(batch.ids, good, strict=True)
            ]
        return placed


def judge(samples: dict[str, list[Placed]], partitions: int, is_new: bool) -> KeyVerdict:
    """`samples` has the features and then the labels, by topic."""
    (features, rows), (_, labels) = samples.items()
    row_of = {row.id: row for row in reversed(rows)}
    pairs = [(row_of[label.id], label) for label in labels if label.id in row_of]
    parted = [(row, label) for row, label in pairs if row.partition != label.partition]
    cause = _cause(samples, partitions)
    if not (is_new or cause):  # equal keys also part when partitions are added, which passes
        parted = [(row, label) for row, label in parted if row.key != label.key]
    if len(parted) >= max(_CONVINCING, len(pairs) / 8):
        row, label = parted[0]
        return KeyVerdict(
            f"{len(parted):,} of {len(pairs):,} sampled labels are in another partition than their row in {features}: "
            + (cause or f"the id {row.id!r} has the key {row.key!r}, and its label {label.key!r}"),
            True,
        )
    # Labels may come so late that their rows are no longer in the topic.
    if len(pairs) < _CONVINCING and cause:
        return KeyVerdict(cause, True)
    return KeyVerdict(None, len(pairs) >= _ENOUGH_PAIRS)


def _cause(samples: dict[str, list[Placed]], partitions: int) -> str | None:
    """What the keys alone show."""
    fitting, by_id = {}, {}
    for topic, placed in samples.items():
        if sum(one.key is None for one in placed) >= max(_CONVINCING, len(placed) / 2):
            return f"{topic} has messages with null keys"
        keyed = [(one.key, one.partition) for one in placed if one.key is not None]
        fitting[topic] = [
            name
            for name, place in _PARTITIONERS.items()
            if all(place(key, partitions) == partition for key, partition in keyed)
        ]
        by_id[topic] = sum(one.key == one.id.encode() for one in placed) / max(len(placed), 1)
    if min(map(len, samples.values())) < _CONVINCING:
        return None
    features, labels = fitting.values()
    if len(features) == len(labels) == 1 and features != labels:
        return " and ".join(f"{topic} is partitioned by {names[0]}" for topic, names in fitting.items())
    if sorted(by_id.values()) == [0, 1]:
        return f"{max(by_id, key=by_id.__getitem__)} is keyed by the id, and the other input is not"
    return None
