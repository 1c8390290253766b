"""One partition in service: what it does in a turn, and how that reaches its stored state."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from confluent_kafka import TopicPartition

from driftline.models.storage.container import Tree, pack
from driftline.pipeline.core.status import PartitionReport
from driftline.pipeline.kafka.client.budget import Budget
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey, new_state_token
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.recorder import Recorder
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.repartition import Copier
from driftline.pipeline.kafka.service.processor import Processor
from driftline.pipeline.kafka.service.work import TurnResults
from driftline.pipeline.kafka.shared.sharing import Sharing
from driftline.pipeline.kafka.state.manifest import STATUS
from driftline.pipeline.kafka.state.restore import PartitionState
from driftline.pipeline.kafka.tools.summary import summarise
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import Codec
from driftline.schemas.messages import FeatureBatch, LabelBatch

__all__ = ["Partition", "TurnResults"]

_STATUS_SECONDS = 5
_STATUS_EARLY_SECONDS = 1  # with a commit that the partition is in anyway
_MESSAGES_BESIDE_PAGES = 4_096
_IDLE_LOOK_SECONDS = 0.5  # for a checkpoint that has come due, or a request to promote


class Partition:
    def __init__(
        self,
        state: PartitionState,
        layout: Layout,
        inboxes: dict[str, Inbox[Any]],
        recorder: Recorder,
        copier: Copier | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        """`inboxes` go by the names of their positions: the features, the labels, then any to be copied."""
        self.task, self.log, self._progress = state.task, state.log, state.progress
        self.number, self.sharing = self.task.partition, sharing
        self._inboxes, self.inboxes = inboxes, list(inboxes.values())
        self.features: Inbox[FeatureBatch] = self.inboxes[0]
        self.labels: Inbox[LabelBatch] = self.inboxes[1]
        self.token: str | None = None  # on the group's offsets, as far as this instance knows
        self.is_outdated = False  # then its inputs have changed, and it must be loaded again
        self._layout, self._recorder, self._copier = layout, recorder, copier
        self._trainer = sharing.trainer if sharing else None
        self._processor = Processor(self.task, self.inboxes, layout, recorder, sharing)
        self._is_unsaved = self._is_stopping = self._owes_last_snapshot = self._is_status_stale = False
        self._next_status = self._next_look = 0.0
        if self.is_new:
            self.save_whole()

    @property
    def is_new(self) -> bool:
        """Whether it has no stored state yet."""
        return not self.log.has_snapshot

    @property
    def has_more(self) -> bool:
        """Whether another turn would do something, even with no new message."""
        if self.log.has_more or self._owes_last_snapshot or self._is_status_due:
            return True
        if self._is_stopping or self.is_outdated:
            return False
        return (
            self._processor.has_more
            or self.log.awaits_confirmation
            or self.task.join.pager.is_writing
            or self._recorder.is_busy
            or time.monotonic() >= self._next_look
            or (self._copier is not None and self._copier.has_work())
            or (self.sharing is not None and self.sharing.has_news)
            or (self._trainer is not None and self._trainer.has_work())
        )

    @property
    def is_finished(self) -> bool:
        """Whether it has done all that `--stop-at-end` asks."""
        is_learned = self.sharing is None or not self.sharing.unlearned
        return all(inbox.is_finished for inbox in self.inboxes) and not self.task.has_overdue and is_learned

    @property
    def waiting_for(self) -> str | None:
        if self.sharing and self.sharing.published is None:
            return "the first shared model, from the instance that has partition 0"
        return None

    def has_copied(self, ends: Mapping[TopicPartitionKey, int]) -> bool:
        """Whether it knows that all of the user's partitions are copied up to these offsets."""
        return self._copier is not None and self._copier.has_copied(ends)

    def save_whole(self) -> None:
        """The task has changed in a way that the changelog does not hold. Input waits for a new snapshot."""
        self.log.begin_snapshot(self.task)
        self._is_unsaved = True

    def prepare_to_stop(self) -> None:
        """Take no more input. Publish the model, and write a snapshot, so that the next start has nothing to redo."""
        self._is_stopping, self._owes_last_snapshot = True, not self._is_unsaved

    def close(self) -> None:
        if self._trainer:
            self._trainer.close()

    def work(self, codec: Codec, budget: Budget) -> TurnResults | None:
        """Do what can be done. After this the partition is ahead of Kafka: commit the work, or drop both."""
        work = TurnResults()
        self.log.confirm()
        if self._owes_last_snapshot:
            self._wind_up(codec, budget, work)
        elif not (self._is_stopping or self.is_outdated):
            self.task.join.pager.write(self.task.join.window_time)
            self._follow_shared_model()
            if not self._is_unsaved:
                self._take_input(codec, budget, work)
        if self.log.has_more:
            # A first snapshot goes in one transaction, so that records without a manifest always mean damage.
            limit = math.inf if self.is_new else budget.bytes / 2
            work.add(
                Send(self._layout.topics.state, self.number, self.log.next_writes(self._progress, limit))
            )
            self._is_unsaved &= self.log.is_snapshotting
        self._is_status_stale |= bool(work.sends)
        is_nearly_due = (
            not self._is_stopping and time.monotonic() >= self._next_status - _STATUS_EARLY_SECONDS
        )
        if self._is_status_due or (work.sends and is_nearly_due):
            self._is_status_stale, self._next_status = False, time.monotonic() + _STATUS_SECONDS
            work.add(
                Send(self._layout.topics.state, self.number, [(STATUS, pack(summarise(self.report(work))))])
            )
        return work if work.sends else None

    def offsets_to_commit(self) -> list[TopicPartition]:
        """The offsets that go with the state, under a new state token."""
        self.token = token = new_state_token()
        offsets: dict[TopicPartitionKey, int] = {}
        for name, inbox in self._inboxes.items():  # one topic may be both inputs
            offset = self._progress.positions[name][0]
            offsets[inbox.place] = min(offset, offsets.get(inbox.place, offset))
        marks = self._copier.own_watermarks if self._copier else {}
        return [
            TopicPartition(*place, offset, f"{token}{marks.get(place, '')}")
            for place, offset in offsets.items()
        ]

    def report(self, work: TurnResults) -> PartitionReport:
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

    @property
    def _is_status_due(self) -> bool:
        if self._is_stopping:
            return self._is_status_stale and not (self.log.has_more or self._owes_last_snapshot)
        return self._is_status_stale and time.monotonic() >= self._next_status

    def _follow_shared_model(self) -> None:
        if self.sharing and self.sharing.has_news:
            self._is_status_stale = True
            if self.sharing.follow():
                self.save_whole()

    def _take_input(self, codec: Codec, budget: Budget, work: TurnResults) -> None:
        can_free_memory = self.log.records and not self.log.is_snapshotting
        if self.log.is_outgrown or (can_free_memory and self.task.join.pager.is_short_of_memory):
            self.log.begin_snapshot(self.task)
        if self.log.is_snapshotting or self.task.join.pager.is_writing:  # the pages take part of the turn
            budget = Budget(budget.bytes, min(budget.messages, _MESSAGES_BESIDE_PAGES))
        has_timers = self._layout.topics.models in self._layout.counts or len(self.task.models.models) > 1
        self._next_look = time.monotonic() + _IDLE_LOOK_SECONDS if has_timers else math.inf
        self._publish(codec, budget, work)
        batch, marks = None, self._copier.own_watermarks if self._copier else None
        if self.waiting_for:
            self._processor.has_more = False
        else:
            if self._copier:
                work.add(*self._copier.copy(budget))
            batch = self._processor.process(codec, budget, work)
            self._processor.send_dead_letters(codec, self._progress, work)
        positions = self._progress.positions | {name: inbox.position for name, inbox in self._inboxes.items()}
        if self._spreads_copying():
            positions = {**self._handed_over(), **positions}
            self._progress.spread_copying = self.is_outdated = True
        has_moved = positions != self._progress.positions or (
            self._copier and self._copier.own_watermarks != marks
        )
        if batch or work.sends or has_moved or self.is_outdated:
            self._progress.positions = positions
            self._record(batch, work)

    def _spreads_copying(self) -> bool:
        """Partition 0 decides when the copying is to be spread. The others hear of it with the model."""
        if not self.sharing or self._progress.spread_copying or self._layout.partitions == 1:
            return False
        return self._copier.is_dense if self._copier else bool(self._handed_over())

    def _handed_over(self) -> dict[str, list[int]]:
        published = self.sharing.published if self.sharing else None
        return (published.progress.handed_over if published else None) or {}

    def _wind_up(self, codec: Codec, budget: Budget, work: TurnResults) -> None:
        self._publish(codec, budget, work)
        if work.sends:
            self._record(None, work)
        else:
            self._owes_last_snapshot = False
            if self.log.records:
                self.log.begin_snapshot(self.task)

    def _publish(self, codec: Codec, budget: Budget, work: TurnResults) -> None:
        """The next records of a checkpoint: the partition's own, or the trainer's."""
        work.add(*self._recorder.checkpoint(self._is_stopping, max(1, budget.bytes // 2)))
        self._processor.send_events(codec, self._recorder.take_events(), work)
        if self._trainer:
            sends, events = self._trainer.work(max(1, budget.bytes), self._is_stopping)
            work.add(*sends)
            self._processor.send_events(codec, events, work)

    def _record(self, batch: Tree | None, work: TurnResults) -> None:
        work.add(Send(self._layout.topics.state, self.number, self.log.append(batch, self._progress)))
