"""What a stream has stored in Kafka, for the commands that read or change it from outside the service."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
from confluent_kafka import Consumer, KafkaException, TopicPartition

from driftline.models.errors import BadInputError, DriftlineError
from driftline.models.storage.container import ArchiveError, Tree, pack
from driftline.pipeline.core.status import PartitionReport
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.group_offsets import group_offsets, list_group_offsets
from driftline.pipeline.kafka.client.offsets import is_state_token, member_count, new_state_token
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.client.transactions import Transactions
from driftline.pipeline.kafka.history.checkpoint_writer import CheckpointWriter, CurrentModels
from driftline.pipeline.kafka.history.checkpoints import (
    Checkpoint,
    CheckpointHeader,
    CheckpointIndex,
    HistoryError,
    read_checkpoint,
    read_index,
)
from driftline.pipeline.kafka.history.progress import read_progress
from driftline.pipeline.kafka.history.recorder import current_models, latest
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.state.manifest import COMMAND_KEYS, MANIFEST, STATUS, read_manifest
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.restore import PartitionState, Placing, StateReader
from driftline.pipeline.kafka.tools.summary import summarise
from driftline.pipeline.kafka.topics.names import Topics, partition_count

_SESSION_SECONDS = 12  # a member that was killed, or has an instance id, stays in its group about this long
_CHECKPOINT_BYTES_A_TRANSACTION = 8 << 20

Predicate = Callable[[CheckpointHeader], bool]


class StreamRunningError(DriftlineError):
    """A command that needs a stopped stream has found an instance."""


class StoredStream:
    """Reads see the latest commit, so the service may be running. Call `require_stopped` before a write."""

    def __init__(self, cluster: Cluster, topics: Topics, group: str, stack: ExitStack) -> None:
        """`stack` closes the clients."""
        self.cluster, self.topics, self.group = cluster, topics, group
        self.partitions = partition_count(cluster, topics.state) or 0
        self.scanner = stack.enter_context(closing(Scanner(cluster, group)))
        self.transactions = Transactions(cluster, f"{group}.maintenance")
        stack.callback(self.transactions.close)
        self._known_tokens: set[str] | None = (
            None  # on the group's offsets since the stream was found stopped
        )

    @cached_property
    def reader(self) -> StateReader:
        return StateReader(self.cluster, self.topics.state, self.group)

    def require_state_topic(self) -> None:
        if not self.partitions:
            raise BadInputError(
                f"There is no topic {self.topics.state}. Check --stream, or run `serve` first."
            )

    def require_own_group(self) -> None:
        if (progress := self.first_progress()) and progress.group not in ("", self.group):
            raise BadInputError(
                f"This stream is served by the group {progress.group}. Give that as --group-id."
            )

    def require_stopped(self) -> None:
        deadline = time.monotonic() + _SESSION_SECONDS
        while members := member_count(self.cluster, self.group):
            if time.monotonic() > deadline:
                raise StreamRunningError(
                    f"The stream is running: its group {self.group} has {members} member(s). Stop them first."
                )
            time.sleep(0.2)
        self.transactions.open(_SESSION_SECONDS)  # ends the transaction of a command that was killed
        self.require_own_group()
        if self._known_tokens is None:
            self._known_tokens = self._state_tokens()
        self._require_untouched()

    def commit(self, sends: Iterable[Send], offsets: Sequence[TopicPartition] = ()) -> None:
        """One transaction, which is refused if an instance has started since `require_stopped`.

        One that starts after the check waits for the transaction, and so sees all of it.
        """
        member = self.scanner.call(Consumer.consumer_group_metadata) if offsets else None
        self.transactions.commit(sends, offsets, member, self._require_untouched)

    def _require_untouched(self) -> None:
        if member_count(self.cluster, self.group) or self._state_tokens() - (self._known_tokens or set()):
            raise StreamRunningError(
                "The stream was started while this command ran. Stop it, and run the command again."
            )

    def _state_tokens(self) -> set[str]:
        offsets = list_group_offsets(self.cluster, self.group, stable=False)
        return {one.metadata or "" for one in offsets if is_state_token(one.metadata)}

    def first_progress(self) -> Progress | None:
        """From partition 0's manifest, so its offsets may be old. None if that is absent or unreadable."""
        message = self.scanner.last((self.topics.state, 0), MANIFEST) if self.partitions else None
        try:
            return None if message is None else read_manifest(message.value() or b"").progress
        except ArchiveError:
            return None

    def state(self, partition: int, needs_rows: bool = True) -> PartitionState:
        if (state := self.reader.restore(partition, placing=Placing(needs_rows=needs_rows))) is None:
            raise BadInputError(
                f"{self.topics.state}, partition {partition}, holds no state. If the partition is new, run `serve` "
                "once first. `serve --load-model` seeds a new stream."
            )
        return state

    def write_state(self, state: PartitionState) -> None:
        """If it is cut short, the partition has either its old state or this one."""
        place = self.topics.state, state.task.partition
        # A suspended instance must not take its copy in memory to be current.
        token = new_state_token()
        offsets = [
            TopicPartition(*one, at, token) for one, at in group_offsets(self.cluster, self.group).items()
        ]
        for writes in state.log.rewrite(state.task, state.progress):
            self.commit([Send(*place, writes)], offsets)
            self._known_tokens, offsets = {token, *(self._known_tokens or ())}, []
        self.commit([Send(*place, [(STATUS, pack(summary_of(state)))])])

    def states(self) -> Iterator[PartitionState]:
        """Each partition's, one at a time. Refuses before the first if any partition has none."""
        for partition in range(self.partitions):
            if self.scanner.last((self.topics.state, partition), ignoring=COMMAND_KEYS) is None:
                self.state(partition)
        return map(self.state, range(self.partitions))

    @cached_property
    def model_partitions(self) -> int:
        return partition_count(self.cluster, self.topics.models) or 0

    def index(self, partition: int) -> CheckpointIndex:
        return read_index(self.scanner, (self.topics.models, partition))

    def shared_checkpoint(self) -> Checkpoint:
        headers = self.index(0).headers
        if not headers or not headers[-1].is_shared:
            raise HistoryError(
                f"{self.topics.models} holds no shared model yet. Run `serve --shared-model` first."
            )
        return read_checkpoint(self.scanner, self.topics.models, headers[-1])

    def publish(
        self, state: PartitionState, label_time: int | None = None, is_restored: bool = False
    ) -> None:
        """Let replicas and the history know of a partition's own models, if it has checkpoints of others."""
        task, number = state.task, state.task.partition
        progress = read_progress(state.progress.history, (self.topics.state, number))
        try:
            headers = self.index(number).headers if number < self.model_partitions else []
        except DriftlineError:
            if progress.has_published:
                raise
            return  # the topic of that name is someone else's
        if not headers or headers[-1].is_shared or headers[-1].model_id == task.model_id:
            return
        offsets = {number: self.scanner.extent((self.topics.outcomes, number))[1]} if progress.id else {}
        models, label_time = (
            current_models(task, state.progress.mapping),
            latest(label_time, progress.label_time),
        )
        self._write_checkpoint(number, models, offsets, label_time, progress.is_superseded, is_restored)

    def write_shared(
        self,
        changed: Checkpoint,
        label_time: int | None = None,
        is_superseded: Predicate = lambda header: False,
        is_restored: bool = False,
    ) -> None:
        """Store the newest shared checkpoint again, with the changes that were made to its models."""
        header, mapping = changed.header, changed.mapping.state() if changed.mapping else None
        host = self.state(0).task
        host.follow(changed.models)  # which may move its threshold
        models = replace(current_models(host, mapping), extra=changed.extra)
        self._write_checkpoint(0, models, header.offsets, label_time, is_superseded, is_restored)

    def _write_checkpoint(
        self,
        partition: int,
        models: CurrentModels,
        offsets: Mapping[int, int],
        label_time: int | None,
        is_superseded: Predicate,
        is_restored: bool,
    ) -> None:
        """Add to the partition's checkpoints, and delete those that are superseded. With a history it is kept."""
        index = self.index(partition)
        settings = HistorySettings(shared=index.headers[-1].is_shared)
        writer = CheckpointWriter(
            self.cluster, self.topics, partition, settings, index, index.history_id, is_superseded
        )
        writer.start(
            models, label_time, offsets, any(header.is_kept for header in index.headers), is_restored
        )
        while writer.is_busy:
            self.commit([writer.next_send(_CHECKPOINT_BYTES_A_TRANSACTION)])


def summary_of(state: PartitionState) -> Tree:
    progress = state.progress
    report = PartitionReport(
        state.task.status(), (), np.empty(0), progress.dead_letters, progress.skipped_offsets, state.log.size
    )
    return summarise(report)


@contextmanager
def open_stream(cluster: Cluster, topics: Topics, group: str) -> Iterator[StoredStream]:
    with explaining_failures(cluster), ExitStack() as stack:
        yield StoredStream(cluster, topics, group, stack)


@contextmanager
def explaining_failures(cluster: Cluster) -> Iterator[None]:
    """For a command that can be run again if it is cut short."""
    cluster.check_reachable()
    try:
        yield
    except KafkaException as exception:
        cause = cluster.redact(exception.args[0].str().rstrip("."))
        raise DriftlineError(
            f"Kafka refused or failed: {cause}. It is safe to run the command again."
        ) from exception
