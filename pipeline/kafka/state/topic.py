"""Reads the committed records of the state topic."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftline.models.storage.container import ArchiveError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import GuardedClient
from driftline.pipeline.kafka.client.offsets import (
    REQUEST_SECONDS,
    end_offsets,
    is_unseen,
    offsets_at,
    start_offsets,
)
from driftline.pipeline.kafka.state.manifest import COMMAND_KEYS, MANIFEST, read_manifest

_PATIENCE_SECONDS = 30
_MAX_KEPT_BYTES = 32 << 20
_FIRST_LOOK_BACK = 256  # offsets
_HANGING = "If that outlasts transaction.timeout.ms, see 'A hanging transaction' in docs/operations.md."


@dataclass
class Index:
    """What one partition holds, or its latest part."""

    offsets: dict[bytes, int] = field(default_factory=dict)  # of each key that has a value
    values: dict[bytes, bytes] = field(default_factory=dict)  # the chunks only while they are few
    deleted: set[bytes] = field(default_factory=set)  # if it is not whole
    is_whole: bool = True  # otherwise it lacks the older pages of rows, and what commands wrote long ago

    @property
    def manifest(self) -> bytes | None:
        return self.values.get(MANIFEST.encode())

    def lacks(self, key: bytes) -> bool:
        """Whether the key surely has no value."""
        return key not in self.offsets and (self.is_whole or key in self.deleted)


class StateTopic:
    """Raises KafkaException for trouble that may pass, and when `is_cancelled`."""

    def __init__(self, cluster: Cluster, name: str, group: str, is_cancelled: Callable[[], bool]) -> None:
        self.name, self._cluster, self._is_cancelled = name, cluster, is_cancelled
        self._settings = {
            "group.id": group,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "queued.max.messages.kbytes": 8_192,
            "fetch.wait.max.ms": 10,
        }

    def index(self, partitions: Sequence[int], is_whole: bool = False) -> dict[int, Index]:
        """Of these partitions together. Unless `is_whole`, it reads back only as far as their manifests need."""
        places, indexes = [(self.name, partition) for partition in partitions], dict[int, Index]()
        firsts, ends = (
            start_offsets(self._cluster, places),
            end_offsets(self._cluster, places, committed=False),
        )
        starts = {one: firsts[one] if is_whole else ends[one] - _FIRST_LOOK_BACK for one in places}
        while starts := {one: max(start, firsts[one]) for one, start in starts.items()}:
            indexes |= {one[1]: Index(is_whole=start == firsts[one]) for one, start in starts.items()}
            self._fill(indexes, {partition: start for (_, partition), start in starts.items()})
            times = {one: _needed_since(indexes[one[1]]) for one in starts if starts[one] > firsts[one]}
            needed = {one: ends[one] - 4 * (ends[one] - starts[one]) for one in times} | offsets_at(
                self._cluster, {one: since for one, since in times.items() if since is not None}
            )
            starts = {one: start for one, start in needed.items() if start < starts[one]}
        return indexes

    def offset_at(self, partition: int, time: int) -> int:
        return offsets_at(self._cluster, {(self.name, partition): time})[self.name, partition]

    def _fill(self, indexes: Mapping[int, Index], starts: Mapping[int, int]) -> None:
        kept = 0
        with closing(self.scan(starts)) as messages:
            for message in messages:
                index, key, value = indexes[message.partition() or 0], message.key() or b"", message.value()
                kept -= len(index.values.pop(key, b""))
                if value is None:
                    index.offsets.pop(key, None)
                    if not index.is_whole:
                        index.deleted.add(key)
                    continue
                index.offsets[key] = message.offset() or 0
                if kept < _MAX_KEPT_BYTES or key == MANIFEST.encode() or key in COMMAND_KEYS:
                    index.values[key] = value
                    kept += len(value)

    def scan(self, starts: Mapping[int, int]) -> Generator[Message, None, None]:
        """Each partition's records from its start. Waits for a former owner's open transaction to be decided."""
        found = end_offsets(self._cluster, [(self.name, partition) for partition in starts], committed=False)
        ends = {partition: end for (_, partition), end in found.items() if end > starts[partition]}
        if not ends:
            return
        places = [TopicPartition(self.name, partition, starts[partition]) for partition in ends]
        # A client of its own, since scans may overlap, and by the next the leaders that it knows may be gone.
        client = GuardedClient(lambda: self._cluster.consumer(self._settings))
        what = f"read {self.name}"
        heard, cause, next_offsets = time.monotonic(), "the broker gave nothing", dict.fromkeys(ends, 0)
        try:
            client.call(what, REQUEST_SECONDS, lambda consumer: consumer.assign(places))
            while ends:
                if self._is_cancelled() or time.monotonic() - heard > _PATIENCE_SECONDS:
                    problem = f"the end of {self.name}, partition {min(ends)}, was not reached: {cause}"
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, problem))
                for message in client.call(what, REQUEST_SECONDS, next_messages):
                    partition, error = message.partition() or 0, message.error()
                    if error is not None and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    if partition not in ends:  # what follows its end may stop in the middle of a transaction
                        continue
                    if error is None:
                        if is_unseen(message, next_offsets):
                            yield message
                    elif (message.offset() or 0) >= ends[partition]:
                        del ends[partition]
                    else:
                        cause = f"a transaction is open at offset {message.offset()}. {_HANGING}"
                    heard = time.monotonic()
        finally:
            client.discard()


def _needed_since(index: Index) -> int | None:
    try:
        return None if index.manifest is None else read_manifest(index.manifest).since
    except ArchiveError:
        return 0


def next_messages(consumer: Consumer) -> list[Message]:
    """What has arrived, or arrives within a moment."""
    first = consumer.poll(0.1)
    return [] if first is None else [first, *consumer.consume(1_000, 0)]
