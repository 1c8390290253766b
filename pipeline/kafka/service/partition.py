"""One partition in service: its task, its inboxes and its stored state, and what they give a transaction."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from confluent_kafka import TopicPartition

from driftline.models.numeric.arrays import Ints
from driftline.models.storage.container import Tree, pack
from driftline.pipeline.core.status import PartitionReport
from driftline.pipeline.core.stored import changelog_record, snapshot
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.budget import Budget
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey, new_state_token
from driftline.pipeline.kafka.client.transactions import Send
from driftline.pipeline.kafka.input.diagnostics import InputDiagnostics
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.repartition import Copier
from driftline.pipeline.kafka.state.manifest import STATUS
from driftline.pipeline.kafka.state.restore import PartitionState
from driftline.pipeline.kafka.tools.summary import summarise
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import Codec
from driftline.schemas.messages import SKIP_REASONS, Event, FeatureBatch, LabelBatch

_STATUS_SECONDS = 5


@dataclass
class Work:
    """One turn's results, which count only once they are committed."""

    sends: list[Send] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    timestamps: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # of the features predicted
    bytes: int = 0  # of the values in `sends`
    messages: int = 0  # taken from the inputs

    def add(self, *sends: Send) -> None:
        for send in sends:
            if send.records:
                self.sends.append(send)
                self.bytes += sum([len(record[1] or b"") for record in send.records])


class Partition:
    def __init__(self, state: PartitionState, layout: Layout, inboxes: dict[str, Inbox[Any]]) -> None:
        """`inboxes` go by the names of their positions: the features, the labels, then any to be copied."""
        self.task, self.log, self._progress = state.task, state.log, state.progress
        self.number = self.task.partition
        self._inboxes, self.inboxes = inboxes, list(inboxes.values())
        self.features: Inbox[FeatureBatch] = self.inboxes[0]
        self.labels: Inbox[LabelBatch] = self.inboxes[1]
        self.sources = self.inboxes[2:]
        self.token: str | None = None  # on the group's offsets, as far as this instance knows
        self._layout, self._diagnostics = layout, InputDiagnostics(self.task)
        self._copier = (
            Copier(self.sources, layout.inputs, self.task.settings.window) if self.sources else None
        )
        self._has_more_input, self._is_stopping = True, False
        self._is_unsaved = False
        self._is_status_stale, self._next_status = False, 0.0
        if self.is_new:
            self.save_whole()

    @property
    def is_new(self) -> bool:
        """Whether it has no stored state yet."""
        return not self.log.pages

    @property
    def has_more(self) -> bool:
        """Whether another turn would do something at once."""
        return self.log.has_more or self._is_status_due or (self._has_more_input and not self._is_stopping)

    @property
    def _is_status_due(self) -> bool:
        if self._is_stopping:
            return self._is_status_stale and not self.log.has_more
        return self._is_status_stale and time.monotonic() >= self._next_status

    @property
    def is_finished(self) -> bool:
        """Whether it has done all that `--stop-at-end` asks."""
        return all(inbox.is_finished for inbox in self.inboxes) and not self.task.has_overdue

    @property
    def is_outdated(self) -> bool:
        return False

    def close(self) -> None:
        pass

    def save_whole(self) -> None:
        """The task has changed in a way that the changelog does not hold. Input waits for a new snapshot."""
        self.log.begin_snapshot(snapshot(self.task))
        self._is_unsaved = True

    def prepare_to_stop(self) -> None:
        """Take no more input, and write a snapshot, so that the next start has nothing to redo."""
        self._is_stopping = True
        if self.log.records and not self._is_unsaved:
            self.log.begin_snapshot(snapshot(self.task))

    def work(self, codec: Codec, budget: Budget = Budget()) -> Work | None:  # noqa: B008
        """Do what can be done. After this the partition is ahead of Kafka: commit the work, or drop both."""
        work, state = Work(), (self._layout.topics.state, self.number)
        if not (self._is_unsaved or self._is_stopping):
            self._take_input(codec, budget, work)
            if self.log.is_outgrown:
                self.log.begin_snapshot(snapshot(self.task))
        if self.log.has_more:
            # A first snapshot goes in one transaction, so that records without a manifest always mean damage.
            limit = math.inf if self.is_new else budget.bytes / 2
            work.add(Send(*state, self.log.next_writes(self._progress, limit)))
            self._is_unsaved &= self.log.is_snapshotting
        self._is_status_stale |= bool(work.sends)
        if self._is_status_due:
            self._is_status_stale, self._next_status = False, time.monotonic() + _STATUS_SECONDS
            work.add(Send(*state, [(STATUS, pack(summarise(self.report(work))))]))
        return work if work.sends else None

    def offsets_to_commit(self) -> list[TopicPartition]:
        """The offsets that go with the state, under a new state token."""
        self.token = new_state_token()
        offsets: dict[TopicPartitionKey, int] = {}
        for name, inbox in self._inboxes.items():  # one topic may be both inputs
            offset = self._progress.positions[name][0]
            offsets[inbox.place] = min(offset, offsets.get(inbox.place, offset))
        return [TopicPartition(*place, offset, self.token) for place, offset in offsets.items()]

    # BEGIN earlier calls
    marked_offsets = offsets_to_commit

    def snapshot(self) -> Any:
        self._is_unsaved = False
        return (write for writes in self.log.rewrite(snapshot(self.task), self._progress) for write in writes)

    def state_send(self, writes: Any) -> Send:
        return Send(self._layout.topics.state, self.number, writes)

    # END earlier calls

    def report(self, work: Work) -> PartitionReport:
        timestamps = work.timestamps[work.timestamps > 0]
        return PartitionReport(
            status=self.task.status(),
            events=work.events,
            latencies=np.maximum(time.time() - timestamps / 1000, 0),
            dead_letters=dict(self._progress.dead_letters),
            skipped_offsets=self._progress.skipped_offsets,
            state_bytes=self.log.size,
            skipped=dict(self._progress.skipped),
        )

    def _take_input(self, codec: Codec, budget: Budget, work: Work) -> None:
        copies = self._copier.copy(budget) if self._copier else []
        work.add(*copies)
        batch = self._process(codec, budget, work)
        self._has_more_input |= bool(copies) and any(source.batch for source in self.sources)
        self._send_dead_letters(codec, work)
        positions = self._progress.positions | {name: inbox.position for name, inbox in self._inboxes.items()}
        if batch or work.sends or positions != self._progress.positions:
            self._progress.positions = positions
            work.add(Send(self._layout.topics.state, self.number, self.log.append(batch, self._progress)))

    def _process(self, codec: Codec, budget: Budget, work: Work) -> Tree | None:
        """Gives what the changelog must hold of the batch, if there was one."""
        task, layout = self.task, self._layout
        supplies = self.features.supply, self.labels.supply
        limit = max(1, min(budget.messages, budget.bytes // _prediction_bytes(task)))
        batch = task.next_batch(self.features.batch, self.labels.batch, supplies, budget.bytes, limit)
        if not (batch or task.has_overdue):
            self._has_more_input = False
            return None
        self._diagnostics.on_batch(batch)
        processed = task.process(batch)
        self._diagnostics.on_classes()
        batch = processed.batch
        work.timestamps, work.events = self.features.take(len(batch.features)), processed.events
        self.labels.take(len(batch.labels))
        work.messages += len(batch)
        predictions = codec.prediction_records(processed.predictions)
        work.add(
            Send(*layout.output(layout.topics.predictions, self.number), predictions),
            Send(
                *layout.output(layout.topics.events, self.number), list(map(codec.event_record, work.events))
            ),
        )
        self._has_more_input = bool(self.features.batch or self.labels.batch) or processed.left_overdue
        return changelog_record(task, processed)

    def _send_dead_letters(self, codec: Codec, work: Work) -> None:
        letters = []
        topics = self._layout.topics
        for inbox in self.inboxes:
            is_second_reader = topics.features == topics.labels and isinstance(inbox.batch, LabelBatch)
            for letter in inbox.take_letters():
                if letter.reason not in SKIP_REASONS:
                    self._progress.dead_letters[letter.reason] += 1
                    letters.append(letter)
                elif letter.reason == "unlabelled" or not is_second_reader:
                    self._progress.skipped[letter.reason] += 1
        if letters:
            self._diagnostics.on_dead_letters(letters)
            target = self._layout.output(topics.dead_letters, self.number)
            work.add(Send(*target, list(map(codec.dead_letter_record, letters))))


def _prediction_bytes(task: Task) -> int:
    """About how large a prediction is, since it lists every class."""
    return 100 + sum(map(len, task.classes)) + 24 * len(task.classes)
