"""Warns when the two inputs' keys cannot bring a row and its label to the same partition."""

import logging

from confluent_kafka import Message, consistent, murmur2

log = logging.getLogger(__name__)

_PARTITIONERS = {"murmur2 (Java's default)": murmur2, "CRC32 (librdkafka's default)": consistent}
_FIRST_SAMPLES = 50  # after these, one message of each read is enough
_CONVINCING = 10

_NO_KEY = "without a key"


class PartitionerCheck:
    def __init__(self, topics: tuple[str, str], partitions: int) -> None:
        self._partitions = partitions
        self._samples = dict.fromkeys(topics, 0)
        self._misses = {topic: dict.fromkeys((*_PARTITIONERS, _NO_KEY), 0) for topic in topics}
        self._is_done = partitions == 1 or topics[0] == topics[1]

    def inspect(self, messages: list[Message]) -> None:
        topic = messages[0].topic() or ""
        if self._is_done or topic not in self._samples:
            return
        for message in messages[: _FIRST_SAMPLES if self._samples[topic] < _FIRST_SAMPLES else 1]:
            key, misses = message.key(), self._misses[topic]
            self._samples[topic] += 1
            misses[_NO_KEY] += key is None
            for name, place in _PARTITIONERS.items():
                misses[name] += key is not None and place(key, self._partitions) != message.partition()
        if problem := self._problem():
            log.warning(
                "%s, so labels will miss their rows. Pass --repartition %d.", problem, self._partitions
            )
            self._is_done = True

    def _problem(self) -> str | None:
        fitting = {}
        for topic, misses in self._misses.items():
            if misses[_NO_KEY] >= min(_CONVINCING, self._samples[topic]) > 0:
                return f"{topic} has messages with null keys"
            fitting[topic] = [name for name in _PARTITIONERS if misses[name] < _CONVINCING] or [
                "another rule"
            ]
        features, labels = fitting.values()
        if len(features) == len(labels) == 1 and features != labels:
            return " and ".join(f"{topic} is partitioned by {names[0]}" for topic, names in fitting.items())
        return None
