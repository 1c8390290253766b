"""Keeps a copy of a stream's task up to date from the state topic, for the entities' histories in it.

It restores the task, and then redoes each record of the changelog as that is committed. What the changelog does not
hold, such as a rewind, shows in the manifest or the status, and the task is then restored again.
"""

import logging
import math
import threading
import time
from collections import deque
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from driftline.models.errors import DriftlineError
from driftline.models.storage.container import Tree, unpack
from driftline.pipeline.core.entities.requests import StreamHistories
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.stored import redo_all
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import GuardedClient
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, TopicPartitionKey, end_offsets, is_unseen
from driftline.pipeline.kafka.state.changelog import CHUNK_BYTES
from driftline.pipeline.kafka.state.manifest import CHUNK_KEY, MANIFEST, STATUS, chunk_key, read_manifest
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.records import RecordReader
from driftline.pipeline.kafka.state.restore import PartitionState, Placing, StateReader
from driftline.pipeline.kafka.state.resume import place_of
from driftline.pipeline.kafka.state.topic import Index, next_messages

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0  # between looks at where the inputs end
_MOST_LOOKS = 120


class _OutdatedError(Exception):
    """The copy can no longer follow from the changelog."""


class Mirror:
    """Of a stream with one partition. It has a thread of its own."""

    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self.histories: StreamHistories | None = None  # None until the first restore
        self.problem: str | None = None  # why it last failed, until it has caught up again
        self._cluster, self._topic, self._group = cluster, topic, group
        self._current_at = -math.inf
        self._looks: deque[tuple[float, dict[TopicPartitionKey, int]]] = deque(maxlen=_MOST_LOOKS)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="histories", daemon=True)
        self._thread.start()

    @property
    def age(self) -> float:
        """The seconds since the inputs last held nothing that the histories lack. The stream's own lag counts."""
        return time.monotonic() - self._current_at

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._follow()
            except _OutdatedError:
                continue
            except Exception as error:
                self.problem = (
                    str(error) if isinstance(error, DriftlineError | KafkaException) else repr(error)
                )
                self._closed.wait(1)

    def _follow(self) -> None:
        reader = StateReader(self._cluster, self._topic, self._group, self._closed.is_set)
        # Requests use the old task meanwhile, so the new one needs a folder of its own.
        index, folder = reader.index(0), StateFolder(stream=f"{self._topic}+score", is_private=True)
        if (state := reader.restore(0, index, Placing(folder))) is None:
            self._current_at = -math.inf
            raise DriftlineError(f"{self._topic} holds no state.")
        histories = self.histories or StreamHistories(state.task)
        with histories.lock:
            old = histories.task
            histories.replace_task(state.task)
        if old is not state.task:
            old.join.store.folder.close()
        self.histories, tail, next_look = histories, _Tail(state, index, histories), 0.0
        log.info("Following the entities' histories in %s", self._topic)
        settings = {"group.id": self._group, "auto.offset.reset": "error", "fetch.wait.max.ms": 500}
        with closing(GuardedClient(lambda: self._cluster.consumer(settings))) as consumer:
            what, start = f"read {self._topic}", TopicPartition(self._topic, 0, tail.start)
            consumer.call(what, REQUEST_SECONDS, lambda client: Consumer.assign(client, [start]))
            while not self._closed.is_set():
                if (now := time.monotonic()) >= next_look:
                    next_look = now + _LOOK_SECONDS
                    self._looks.append((now, end_offsets(self._cluster, tail.reached, committed=True)))
                    with histories.lock:
                        histories.refresh(has_changed=False)
                for message in consumer.call(what, REQUEST_SECONDS, next_messages):
                    tail.take(message)
                reached = tail.reached
                while self._looks and all(
                    reached.get(one, end) >= end for one, end in self._looks[0][1].items()
                ):
                    self._current_at, self.problem = self._looks.popleft()[0], None


class _Tail:
    """Takes the records that follow a restored state."""

    def __init__(self, state: PartitionState, index: Index, histories: StreamHistories) -> None:
        self._progress, self._histories, self._span = state.progress, histories, state.log.changelog
        # A record continues the compression of those before it, so the restored ones are read again.
        first = chunk_key(self._span.series, self._span.start, 0).encode()
        self._restored_to = max(index.offsets.values())
        self.start = index.offsets.get(first, self._restored_to)
        self._reader, self._number, self._next_offsets = RecordReader(), self._span.start, dict[int, int]()
        self._chunks: list[bytes] = []
        self._entities = state.progress.entities

    @property
    def reached(self) -> dict[TopicPartitionKey, int]:
        """The next offset of each input. After a dead letter it is one more, since a commit marker may follow that."""
        return {
            place_of(name): offset if offset >= letters_to else letters_to + 1
            for name, (offset, letters_to, *_) in self._progress.positions.items()
            if name.count("/") == 1
        }

    def take(self, message: Message) -> None:
        if error := message.error():
            raise KafkaException(error)
        if not is_unseen(message, self._next_offsets):
            return
        key, value = (message.key() or b"").decode(errors="replace"), message.value()
        match = CHUNK_KEY.fullmatch(key)
        if match and value is not None and match[1] == self._span.series and int(match[2]) >= self._number:
            self._take_chunk(int(match[2]), value)
        elif key in (MANIFEST, STATUS) and (message.offset() or 0) > self._restored_to:
            self._end_record()
            if value is None or not (
                self._fits_manifest(value) if key == MANIFEST else self._fits(unpack(value))
            ):
                raise _OutdatedError

    def _take_chunk(self, number: int, chunk: bytes) -> None:
        if number > self._number:
            self._end_record()
        if number != self._number:  # compaction has removed a record
            raise _OutdatedError
        self._chunks.append(chunk)
        if len(chunk) < CHUNK_BYTES:
            self._end_record()

    def _end_record(self) -> None:
        if not self._chunks:
            return
        record, histories = self._reader.read(b"".join(self._chunks)), self._histories
        self._chunks, self._number = [], self._number + 1
        if self._number <= self._span.stop:
            return
        if batch := record.get("batch"):
            with histories.lock:
                redo_all(histories.task, [batch.value], lambda done: histories.note(done.predictions.ids))
                histories.refresh()
        self._progress = Progress.from_state(record["progress"])

    def _fits_manifest(self, data: bytes) -> bool:
        manifest = read_manifest(data)
        rewinds, known = (one.history.get("rewinds", []) for one in (manifest.progress, self._progress))
        is_alike = len(rewinds) == len(known) and manifest.progress.entities == self._entities
        return manifest.changelog.series == self._span.series and is_alike

    def _fits(self, status: Tree) -> bool:
        task = self._histories.task
        names = {status["model_name"], *(one["name"] for one in status["challengers"])}
        return (status["model_id"], status["predictions"], names) == (
            task.model_id,
            task.predictions,
            set(task.models.models),
        )
