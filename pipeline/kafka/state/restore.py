"""Reads a partition's state back from the state topic.

It takes two passes, so that memory holds the task and not its history too. The first finds each key's latest
offset; the second reads only what the manifest names, and feeds it to the task as it comes.
"""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import count, islice, takewhile

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from driftline.models.errors import DriftlineError
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree, unpack
from driftline.pipeline.core.stored import from_snapshot, redo
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import end_offsets
from driftline.pipeline.kafka.state.changelog import KEY_FORM, MANIFEST, Progress, StateLog

_PATIENCE_SECONDS = 30
_HANGING = "If that outlasts transaction.timeout.ms, see 'A hanging transaction' in docs/operations.md."

START_OVER = "`driftline reset`, with the same --stream and --group-id, discards the state and starts over."


class StateError(DriftlineError):
    """The stored state cannot be used."""


@dataclass(frozen=True, slots=True)
class Stored:
    task: Task
    log: StateLog
    progress: Progress


class StateReader:
    """Raises KafkaException for trouble that may pass, and when `is_cancelled`."""

    def __init__(
        self, cluster: Cluster, topic: str, group: str, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self._cluster, self._topic, self._is_cancelled = cluster, topic, is_cancelled
        self.consumer: Consumer = cluster.consumer(
            {
                "group.id": group,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
                "queued.max.messages.kbytes": 8_192,
            }
        )

    def close(self) -> None:
        self.consumer.close()

    def restore(self, partition: int) -> Stored | None:
        """None if the partition holds nothing at all."""
        offsets, manifest = self.index(partition)
        if not offsets:
            return None
        where = f"The state in {self._topic}, partition {partition},"
        try:
            if manifest is None:
                raise ArchiveError("is damaged: it has records, but no manifest")
            return self._rebuild(partition, unpack(manifest), offsets)
        except NewerArchiveError as error:
            raise StateError(f"{where} {error}. Run that release again, or: {START_OVER}") from error
        except ArchiveError as error:
            raise StateError(
                f"{where} {error}. {START_OVER} `serve --load-model` can then start from an exported model."
            ) from error

    def index(self, partition: int) -> tuple[dict[bytes, int], bytes | None]:
        """The offset of each key that has a value, and the manifest."""
        offsets: dict[bytes, int] = {}
        manifest = None
        for message in self._scan(partition, OFFSET_BEGINNING):
            key = message.key() or b""
            if key == MANIFEST.encode():
                manifest = message.value()
            if message.value() is None:
                offsets.pop(key, None)
            else:
                offsets[key] = message.offset() or 0
        return offsets, manifest

    def _rebuild(self, partition: int, manifest: Tree, offsets: dict[bytes, int]) -> Stored:
        keys = [key.decode(errors="replace") for key in offsets if key != MANIFEST.encode()]
        if strangers := [key for key in keys if not KEY_FORM.fullmatch(key)]:
            raise ArchiveError(f"is damaged: Driftline did not write its record {strangers[0][:80]!r}")
        log = StateLog(manifest["generation"], manifest["pages"], keys=keys)

        def trees(blobs: Iterator[bytes]) -> Iterator[Tree]:
            for blob in blobs:
                log.blob_sizes.append(len(blob))
                yield unpack(blob)

        with closing(self._blobs(partition, log.generation, manifest["blobs"], offsets)) as blobs:
            task = from_snapshot(trees(islice(blobs, log.pages)), partition)
            for record in trees(blobs):
                redo(task, record)
        return Stored(task, log, Progress(**manifest["progress"]))

    def _blobs(
        self, partition: int, generation: str, total: int, offsets: dict[bytes, int]
    ) -> Generator[bytes, None, None]:
        wanted = {offset for key, offset in offsets.items() if key.startswith(generation.encode())}
        chunks: dict[int, bytes] = {}
        with closing(self._scan(partition, min(wanted, default=OFFSET_BEGINNING))) as messages:
            for blob in range(total):
                keys = (f"{generation}/{blob}/{chunk}".encode() for chunk in count())
                needed = [offsets[key] for key in takewhile(offsets.__contains__, keys)]
                while not (needed and all(offset in chunks for offset in needed)):
                    if (message := next(messages, None)) is None:
                        raise ArchiveError(f"is damaged: its record {generation}/{blob} is missing")
                    if (offset := message.offset() or 0) in wanted:
                        chunks[offset] = message.value() or b""
                yield b"".join(map(chunks.pop, needed))

    def _scan(self, partition: int, start: int) -> Generator[Message, None, None]:
        """The committed records from `start`. Waits for a former owner's open transaction to be decided."""
        where = self._topic, partition
        end = end_offsets(self._cluster, [where], committed=False)[where]
        self.consumer.assign([TopicPartition(*where, start)])
        heard, cause = time.monotonic(), "the broker gave nothing"
        try:
            while not self._is_cancelled() and time.monotonic() - heard < _PATIENCE_SECONDS:
                if (message := self.consumer.poll(0.1)) is None:
                    continue
                heard = time.monotonic()
                if (error := message.error()) is None:
                    yield message
                elif error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                elif (message.offset() or 0) >= end:
                    return
                else:
                    cause = f"a transaction is open at offset {message.offset()}. {_HANGING}"
        finally:
            self.consumer.unassign()
        problem = f"the end of {self._topic}, partition {partition}, was not reached: {cause}"
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, problem))
