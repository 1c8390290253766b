"""By which rule rows are put in partitions, so that a replica can pick the model that the stream would use.

Producers choose the partitioner and the key, so the rule is inferred from the rows that a partition is given.
"""

from collections.abc import Callable, Sequence

import numpy as np
from confluent_kafka import consistent, fnv1a, murmur2

from driftline.pipeline.kafka.input.inbox import Decode
from driftline.schemas.messages import FeatureBatch, KafkaMessage, Rejection

# The defaults of Java, librdkafka and Sarama.
PARTITIONERS: dict[str, Callable[[bytes, int], int]] = {
    "murmur2": murmur2,
    "crc32": consistent,
    "fnv1a": fnv1a,
}
# What is hashed, and how. Of the rules that fit, a replica takes the first that it can.
RULES = tuple(f"{field}:{name}" for field in ("key", "id") for name in PARTITIONERS)

_SAMPLES = 64
_LEAST_SHARE = 0.9  # of the samples that a rule must explain


class Placement:
    """One partition's view."""

    def __init__(self, partition: int, partitions: int, is_copied: bool) -> None:
        """`is_copied` is for the topics of --repartition, whose rule is Driftline's own."""
        self.partitions = partitions
        self.rules: tuple[str, ...] = ("id:murmur2",) if is_copied else RULES
        self._partition, self._counts = partition, {partitions}
        self._is_inferred = partitions > 1 and not is_copied
        self._fits, self._sampled = np.zeros((_SAMPLES, len(RULES)), bool), 0

    def go_on_from(self, rules: tuple[str, ...], partitions: int) -> None:
        """Take up what the last run found. Unread rows may have been placed among its fewer partitions."""
        if self._is_inferred and partitions:
            self.rules = rules
            self._counts.add(partitions)

    def watching(self, decode: Decode[FeatureBatch]) -> Decode[FeatureBatch]:
        """`decode`, but taking samples of what it reads."""

        def watched(messages: Sequence[KafkaMessage]) -> tuple[FeatureBatch, list[Rejection]]:
            batch, rejections = decode(messages)
            # Once there are enough samples, only a sixteenth of each read is hashed, to keep this cheap.
            count = max(_SAMPLES - self._sampled, 1 + len(batch) // 16)
            good = np.delete(np.arange(len(messages)), [rejection.index for rejection in rejections])
            for row in range(len(batch))[-min(count, _SAMPLES) :]:
                if key := messages[good[row]].key():  # without one, a row goes to any partition
                    self._sample(key, batch.ids[row].encode())
            self._infer()
            return batch, rejections

        return watched if self._is_inferred else decode

    def _sample(self, key: bytes, id: bytes) -> None:
        self._fits[self._sampled % _SAMPLES] = [
            any(partitioner(hashed, count) == self._partition for count in self._counts)
            for hashed in (key, id)
            for partitioner in PARTITIONERS.values()
        ]
        self._sampled += 1

    def _infer(self) -> None:
        if count := min(self._sampled, _SAMPLES):
            candidates = RULES if count == _SAMPLES else self.rules  # a few samples can only rule some out
            shares = dict(zip(RULES, self._fits[:count].mean(axis=0).tolist(), strict=True))
            self.rules = tuple(rule for rule in candidates if shares[rule] >= _LEAST_SHARE)
