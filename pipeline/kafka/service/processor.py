"""Takes one partition's inboxes through its task, and encodes what comes out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from driftline.models.storage.container import Tree
from driftline.pipeline.core.stored import changelog_record
from driftline.pipeline.core.task import Batch, Task
from driftline.pipeline.kafka.client.budget import Budget
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.recorder import Recorder
from driftline.pipeline.kafka.input.diagnostics import InputDiagnostics
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.service.work import TurnResults
from driftline.pipeline.kafka.shared.sharing import Sharing
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import Codec
from driftline.schemas.messages import SKIP_REASONS, Event, LabelBatch


class Processor:
    def __init__(
        self,
        task: Task,
        inboxes: Sequence[Inbox[Any]],
        layout: Layout,
        recorder: Recorder,
        sharing: Sharing | None,
    ) -> None:
        """The first two inboxes are the task's features and labels."""
        self.has_more = True  # whether `process` would do something at once
        self._task, self._inboxes, self._layout = task, inboxes, layout
        self._recorder, self._sharing, self._diagnostics = recorder, sharing, InputDiagnostics(task)

    def process(self, codec: Codec, budget: Budget, work: TurnResults) -> Tree | None:
        """Gives what the changelog must hold of the batch, if there was one."""
        task, (features, labels, *_) = self._task, self._inboxes
        batch, awaits_confirmation = self._next_batch(budget)
        if batch is None:
            self.has_more = False
            return None
        self._diagnostics.on_batch(batch)
        processed = task.process(batch)
        record = changelog_record(task, processed)
        self._diagnostics.on_classes()
        work.timestamps = features.take(len(processed.batch.features))
        labels.take(len(processed.batch.labels))
        work.messages += len(processed.batch)
        is_all_taken = awaits_confirmation and len(processed.batch) == len(batch)
        self.has_more = (bool(features.batch or labels.batch) and not is_all_taken) or processed.left_overdue

        predictions = codec.prediction_records(processed.predictions)
        work.add(Send(*self._layout.output(self._layout.topics.predictions, task.partition), predictions))
        self.send_events(codec, processed.events, work)
        for outcomes in self._recorder.outcomes(processed):
            work.add(*(self._sharing.counted(outcomes) if self._sharing else [outcomes]))
        return record

    def send_events(self, codec: Codec, events: Sequence[Event], work: TurnResults) -> None:
        work.events += events
        target = self._layout.output(self._layout.topics.events, self._task.partition)
        work.add(Send(*target, list(map(codec.event_record, events))))

    def send_dead_letters(self, codec: Codec, progress: Progress, work: TurnResults) -> None:
        """Those of every inbox. Messages that are skipped are only counted."""
        topics, letters = self._layout.topics, []
        for inbox in self._inboxes:
            is_second_reader = topics.features == topics.labels and isinstance(inbox.batch, LabelBatch)
            for letter in inbox.take_letters():
                if letter.reason not in SKIP_REASONS:
                    progress.dead_letters[letter.reason] += 1
                    letters.append(letter)
                elif letter.reason == "unlabelled" or not is_second_reader:
                    progress.skipped[letter.reason] += 1
        if letters:
            self._diagnostics.on_dead_letters(letters)
            target = self._layout.output(topics.dead_letters, self._task.partition)
            work.add(Send(*target, list(map(codec.dead_letter_record, letters))))

    def _next_batch(self, budget: Budget) -> tuple[Batch | None, bool]:
        """The batch, and whether what follows it must wait until an input is confirmed to be caught up."""
        task, (features, labels, *_) = self._task, self._inboxes
        limit = max(1, min(budget.messages, budget.bytes // _prediction_bytes(task)))
        room = self._sharing.room(features) if self._sharing else math.inf
        if not room:
            return None, False
        if task.settings.default_label is not None or task.settings.label_settle:
            # Here each new row also makes about one waiting row due, so the rows must be limited too.
            limit = int(min(limit, 2 * room))
        batch = task.next_batch(
            features.batch, labels.batch, (features.supply, labels.supply), budget.bytes, limit
        )
        count = _confirmed_count(batch, features, labels)
        batch, awaits_confirmation = batch[:count], count < len(batch)
        if room < len(batch.labels):
            batch, awaits_confirmation = batch[: int(np.flatnonzero(batch.is_label)[int(room)])], False
        if name := self._recorder.promotion():
            return replace(batch, promote=name), awaits_confirmation
        return batch if batch or task.has_overdue else None, awaits_confirmation


def _confirmed_count(batch: Batch, features: Inbox[Any], labels: Inbox[Any]) -> int:
    """How many of the messages can go. Those after an input's last one rest on its being caught up."""
    if not batch:
        return 0
    inbox, other = (labels, features) if batch.is_label[-1] else (features, labels)
    of_other = np.flatnonzero(batch.is_label != batch.is_label[-1])
    if len(of_other) < len(other.batch):
        return len(batch)
    before_its_end = int(of_other[-1]) + 1 if len(of_other) else 0
    return min(len(batch), max(before_its_end, len(of_other) + inbox.count_until(other.confirmed)))


def _prediction_bytes(task: Task) -> int:
    """About how large a prediction is, since it lists every class."""
    return 100 + sum(map(len, task.classes)) + 24 * len(task.classes)
