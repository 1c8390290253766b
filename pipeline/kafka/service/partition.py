"""One partition in service: its task, its inboxes and its state log, and what they give a transaction."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from confluent_kafka import TopicPartition

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.status import PartitionReport
from driftline.pipeline.core.stored import batch_record, snapshot
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey, new_state_token
from driftline.pipeline.kafka.client.transactions import Send
from driftline.pipeline.kafka.input.diagnostics import InputDiagnostics
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.repartition import copy
from driftline.pipeline.kafka.state.changelog import Write
from driftline.pipeline.kafka.state.restore import Stored
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import MAX_KEPT_KEY, Codec
from driftline.schemas.messages import Event, FeatureBatch, LabelBatch


def place_name(place: TopicPartitionKey) -> str:
    return f"{place[0]}/{place[1]}"


@dataclass
class Work:
    """One turn's results, which count only once they are committed."""

    sends: list[Send] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    timestamps: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # of the features predicted


class Partition:
    def __init__(
        self,
        stored: Stored,
        layout: Layout,
        features: Inbox[FeatureBatch],
        labels: Inbox[LabelBatch],
        sources: list[Inbox[Any]],
    ) -> None:
        self.task, self.log, self._progress = stored.task, stored.log, stored.progress
        self.number = self.task.partition
        self.features, self.labels, self.sources = features, labels, sources
        self.inboxes: list[Inbox[Any]] = [features, labels, *sources]
        self.mark: str | None = None  # on the group's offsets, as far as this instance knows
        self.has_more = False  # whether another turn could do something at once
        self._layout, self._advice = layout, InputDiagnostics(self.task)

    @property
    def is_new(self) -> bool:
        """Whether it has no stored state yet."""
        return not self.log.pages

    def work(self, codec: Codec) -> Work | None:
        """Process what can be. After this the partition is ahead of Kafka: commit the work, or drop both."""
        work, topics, layout = Work(), self._layout.topics, self._layout
        writes: list[Write] = []
        if self.sources:
            work.sends += copy(self.sources, layout.inputs, self.task.settings.window)

        supplies = self.features.supply, self.labels.supply
        batch = self.task.next_batch(self.features.batch, self.labels.batch, supplies)
        if batch:
            self._advice.on_batch(batch)
            processed = self.task.process(batch)
            self._advice.on_classes()
            work.timestamps, work.events = self.features.take(len(batch.features)), processed.events
            self.labels.take(len(batch.labels))
            predictions = zip(
                batch.features.ids, codec.encode_predictions(processed.predictions), strict=True
            )
            events = [(event.model_id, codec.encode_event(event)) for event in work.events]
            work.sends.append(Send(*layout.output(topics.predictions, self.number), predictions))
            work.sends.append(Send(*layout.output(topics.events, self.number), events))
            writes += self.log.append(batch_record(self.task.settings, batch, processed.sent))
        self.has_more = bool(batch) and bool(self.features.batch or self.labels.batch)

        letters = [letter for inbox in self.inboxes for letter in inbox.take_letters()]
        self._advice.on_dead_letters(letters)
        for letter in letters:
            self._progress.dead_letters[letter.reason] = self._progress.dead_letters.get(letter.reason, 0) + 1
        encoded = [(one.key and one.key[:MAX_KEPT_KEY], codec.encode_dead_letter(one)) for one in letters]
        work.sends.append(Send(*layout.output(topics.dead_letters, self.number), encoded))

        positions = self._progress.positions | {
            place_name(inbox.place): inbox.position for inbox in self.inboxes
        }
        if positions == self._progress.positions:
            return None
        self._progress.positions = positions
        work.sends.append(self.state_send([*writes, self.log.manifest(self._progress)]))
        return work

    def snapshot(self) -> Iterator[Write]:
        return self.log.rewrite(snapshot(self.task), self._progress)

    def state_send(self, writes: list[Write]) -> Send:
        return Send(self._layout.topics.state, self.number, writes)

    def marked_offsets(self) -> list[TopicPartition]:
        """The offsets that go with the state, under a new mark."""
        self.mark, positions = new_state_token(), self._progress.positions
        return [
            TopicPartition(*inbox.place, positions[place_name(inbox.place)][0], self.mark)
            for inbox in self.inboxes
        ]

    def report(self, work: Work) -> PartitionReport:
        timestamps = work.timestamps[work.timestamps > 0]
        return PartitionReport(
            status=self.task.status(),
            events=work.events,
            latencies=np.maximum(time.time() - timestamps / 1000, 0),
            dead_letters=dict(self._progress.dead_letters),
            skipped_offsets=self._progress.skipped_offsets,
            state_bytes=self.log.size,
        )
