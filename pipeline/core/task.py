"""One partition's task: predict on arrival, hold the row, join its label, score what was sent, learn.

A batch passes stages that each have their own state: join, waiting rows, entities, models, scores and monitors.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from driftline.models.base.learner import as_learned
from driftline.models.base.protocol import Learner
from driftline.models.files import naming_file
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.core.activity import Activity, Sent, Updates
from driftline.pipeline.core.batch import MAX_BATCH_BYTES, MAX_BATCH_MESSAGES, Batch, Processed, Recorded
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.decision import FlagRate
from driftline.pipeline.core.entities.feeding import with_histories, with_named_features
from driftline.pipeline.core.entities.stage import Entities
from driftline.pipeline.core.events import batch_events
from driftline.pipeline.core.intake import ROWS_BETWEEN_LOOKS, Intake, looks_for_winner, take_batch
from driftline.pipeline.core.join import order
from driftline.pipeline.core.join.ignoring import ignore_labels
from driftline.pipeline.core.join.index import EARLY, NONE, WAITING
from driftline.pipeline.core.join.joiner import Join
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.core.model_group import Answers, Configured, ModelGroup
from driftline.pipeline.core.model_stage import answer, to_record
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.outcomes import OutcomeBatch
from driftline.pipeline.core.pending import PendingRows, PendingStore
from driftline.pipeline.core.predictions import flag_rate_for, predictions_of
from driftline.pipeline.core.settings import TaskSettings, TimeRange
from driftline.pipeline.core.status import LABEL_OUTCOMES, ROW_OUTCOMES, TaskStatus
from driftline.pipeline.core.steps import schedule_of
from driftline.pipeline.core.targets import target_of
from driftline.schemas.messages import Event, FeatureBatch, LabelBatch, PredictionBatch
from driftline.schemas.outputs.details import pack_details

__all__ = ["Batch", "Processed", "Task"]

_ROWS_FOR_THRESHOLD = 8_000


class Task:
    def __init__(
        self, learner: Learner, settings: TaskSettings, partition: int = 0, folder: StateFolder | None = None
    ) -> None:
        """Without a folder, the rows that do not fit in memory wait in a temporary one."""
        self.settings, self.partition = settings, partition
        self.target = target_of(learner)
        self.classes = Classes(learner.classes)
        self.join = Join(folder, partition)
        self.pending = PendingStore(self.join.store)
        self.entities = Entities()
        self.models = ModelGroup(learner)
        self.flag_rate = FlagRate()
        self.scores = self.target.new_scores()
        self.monitors = Monitors()

    @classmethod
    def start(
        cls,
        choice: LearnerChoice,
        settings: TaskSettings,
        partition: int = 0,
        partitions: int = 1,
        continues: bool = False,
        folder: StateFolder | None = None,
    ) -> "Task":
        """A task without state, with the chosen learner and challengers. It `continues` a model file's history."""
        task = cls(choice.fresh(partition, partitions), settings, partition, folder)
        task.target.checked(settings, task.learner, task.classes)
        task.configure(choice)
        if warm_start := choice.warm_start:
            with naming_file(choice.model_file or ""):
                warm_start.apply(task, continues)
        return task

    @property
    def learner(self) -> Learner:
        return self.models.live.learner

    @property
    def model_id(self) -> str:
        return self.models.live.model_id

    @property
    def predictions(self) -> int:
        return int(self.join.counts[0]["predictions"])

    @property
    def threshold(self) -> float | None:
        self._follow_scorer()
        return self.flag_rate.threshold if self.settings.flag_rate else self.settings.threshold

    @property
    def has_overdue(self) -> bool:
        """Whether `process` has rows to settle even without a message."""
        self.apply_settings()
        return self.join.has_overdue(MIN_STREAM_TIME)

    def next_batch(
        self,
        features: FeatureBatch,
        labels: LabelBatch,
        supplies: tuple[int, int],
        max_bytes: int = MAX_BATCH_BYTES,
        limit: int = MAX_BATCH_MESSAGES,
    ) -> Batch:
        """The first of these buffered messages whose order is certain. Nothing changes until `process`."""
        times, wall_time = (features.times, labels.times), time.time_ns() // 1_000_000
        is_label = order.merge(times, supplies, self.join.clock, self.settings.window, wall_time, limit)
        label_count = int(np.count_nonzero(is_label))
        features = features[: len(is_label) - label_count]
        # Only the monitors know a feature whose rows all still wait.
        waiting = [self.monitors.feature_keys()] if features.rows.aliases else []
        if (rows := as_learned(features.rows, self.learner, *waiting)) is not features.rows:
            features = replace(features, rows=rows)
        labels = self.target.known_labels(labels[:label_count], self.learner, self.classes, self.settings)
        return Batch(features, labels, is_label, wall_time, max_bytes)

    def process(
        self, batch: Batch, recorded: Recorded | None = None, until: int = MIN_STREAM_TIME
    ) -> Processed:
        """Take as much of a batch as its limit allows. Windows that end before `until` are ended too."""
        events = [self._promote(batch.promote)] if batch.promote else []
        intake = self._join(batch, recorded, until)
        features, updates = intake.features, intake.updates
        if recorded is not None and len((recorded := recorded[: len(features)]).sent) < len(features):
            raise ArchiveError("is damaged: its changelog lacks a prediction")

        usable, findings = self.monitors.check_inputs(features, self.settings.entities)
        rows = self.pending.gather(intake.joined, usable, self.models, self.settings.keep_outcomes)
        if self.settings.entities:
            rows = with_histories(
                self.entities, rows, intake, self._is_report, self.settings, self.join.known.rows
            )
        schedule = schedule_of(
            rows.cells, rows.ids, list(self.classes), updates, rows.updated, rows.new, intake.first_number
        )
        if self.settings.shared_model:
            schedule = schedule.without_learning()
        answers = answer(self.models, schedule, rows.earlier, self.settings, recorded)
        predictions, sent, recorded = self._send(intake, answers, recorded)

        every = rows.completed(sent, answers.outputs, recorded.details)
        updates_sent = every.sent(rows.updated)
        self.scores.widen(len(self.classes))
        self.scores.record(schedule, updates, every.guesses, every.probabilities)
        self.scores.record_delays(intake.joined.delays)
        self.pending.keep(intake.joined, every, self.models)
        self.join.pager.relieve(self.join.window_time)

        self.monitors.observe(self._activity(intake, sent, updates_sent), self.join.reports is not None)
        events += batch_events(self.models, answers, findings, schedule, intake, self.partition)
        outcomes = self._outcomes(updates, every, rows.updated)
        if not self.settings.shared_model:
            self.models.compare(answers.outputs, updates, rows.updated, schedule.steps.names)
            events += self._promote_winner(intake)
        return Processed(intake.batch, predictions, events, outcomes, recorded, self.has_overdue)

    def end_windows(self, until: int | None = None) -> Iterator[Processed]:
        """End the waits that end before `until`, or all of them, because no message will follow."""
        until = MAX_STREAM_TIME if until is None else until
        self.apply_settings()
        while self.join.has_overdue(until):
            yield self.process(Batch(), until=until)

    def apply_settings(self) -> None:
        settings = self.settings = self.target.checked(self.settings, self.learner, self.classes)
        labels = self.target.encode_optional([settings.default_label, settings.positive_label], self.classes)
        self.join.use(settings, int(labels[0]))

    def _is_report(self, labels: Ints) -> Flags:
        return self.target.is_report(labels, self.classes, self.settings)

    def _follow_scorer(self) -> None:
        """The threshold of --flag-rate suits one model's scores for one class, so it starts anew with another."""
        label, rate = self.settings.positive_label, self.settings.flag_rate
        if not rate or label is None or self.flag_rate.scorer == (self.model_id, label):
            return
        if self.flag_rate.scorer is not None:
            first = self.predictions - int(_ROWS_FOR_THRESHOLD / self.settings.train_sample)
            rows = self.pending.cells(self.join.store.rows_from(first)[-_ROWS_FOR_THRESHOLD:])
            self.flag_rate = flag_rate_for(self.learner, rows, label, rate)
        self.flag_rate.scorer = self.model_id, label

    def _join(self, batch: Batch, redo: Recorded | None, until: int) -> Intake:
        self.apply_settings()
        self._follow_scorer()
        # A shared model can know classes before this partition meets them. A redo must number them alike.
        self.classes.number(redo.answers.classes if redo and redo.answers else self.learner.classes)
        return take_batch(batch, self.join, self.classes, self.models, self.settings, until)

    def _send(
        self, intake: Intake, answers: Answers, recorded: Recorded | None
    ) -> tuple[PredictionBatch, Sent, Recorded]:
        """The predictions, in the task's class numbers too, and what the changelog must hold of them."""
        settings, features = self.settings, intake.features
        predictions = predictions_of(
            features, answers, self.target, settings, self.flag_rate, self.partition, self.model_id
        )
        sent = self.target.sent(predictions, self.classes)
        if recorded is None:
            recorded = Recorded(
                sent.classes,
                None if intake.described is None else pack_details(intake.described, predictions),
                to_record(answers, intake.joined.slots != NONE, settings),
            )
        if recorded.sent.max(initial=-1) >= self.target.choices(len(self.classes)):
            raise ArchiveError("is damaged: its changelog has a prediction of an unknown class")
        return predictions, Sent(recorded.sent, sent.probabilities), recorded

    def _activity(self, intake: Intake, sent: Sent, updates_sent: Sent) -> Activity:
        return Activity(
            features=intake.features,
            labels=intake.batch.labels,
            is_label=intake.is_label,
            label_outcomes=intake.joined.label_outcomes,
            has_classes=self.target.has_classes,
            positive=self.classes.find(self.settings.positive_label),
            first_number=intake.first_number,
            sent=sent,
            arrivals=intake.joined.arrivals,
            known_until=self.join.known.rows,
            updates=intake.updates,
            updates_sent=updates_sent,
        )

    def _outcomes(self, updates: Updates, every: PendingRows, updated: Ints) -> OutcomeBatch | None:
        if every.details is None:
            return None
        if not any(learner.revises for learner in self.models.learners.values()):
            updates, updated = updates.take(updates.settles), updated[updates.settles]
            updates.previous[:] = -1
        outcomes = OutcomeBatch(
            updates=updates,
            sent=every.sent(updated),
            classes=tuple(self.classes),
            rows=every.rows.take(updated),
            outputs={name: outputs.take(updated) for name, outputs in every.outputs.items()},
            saved_layouts={name: learner.saved_layout for name, learner in self.models.learners.items()},
            packed_details=every.details[updated],
            target=self.target.name,
        )
        entities = self.settings.entities
        return with_named_features(outcomes, self.entities.names(entities)) if entities else outcomes

    def _promote_winner(self, intake: Intake) -> list[Event]:
        is_time_to_look = bool(intake.features) and self.predictions % ROWS_BETWEEN_LOOKS == 0
        if (
            is_time_to_look
            and looks_for_winner(self.models, self.settings)
            and (winner := self.models.winner())
        ):
            return [self._promote(winner)]
        return []

    def _promote(self, name: str) -> Event:
        return self.models.promote(name, max(self.join.stream_time, 0), self.partition)

    # Changes from outside. None of them is in the changelog, so a snapshot must follow.

    def configure(self, choice: LearnerChoice) -> Configured:
        """Apply `--set`, and add and drop challengers. BadInputError if the flags contradict the models."""
        before = set(self.models.models)
        configured = self.models.configure(choice)
        for name in before - set(self.models.models):
            self.pending.forget_model(name)
        return configured

    def replace_learner(self, learner: Learner, name: str | None = None) -> None:
        """Go on with another learner as the live model, or as the named one. The waiting rows and counts stay."""
        name = name or self.models.live_name
        self.models.replace_learner(name, learner)
        self.pending.forget_model(name)
        self.classes.number(learner.classes)

    def follow(self, models: ModelGroup) -> None:
        """Predict with models that are trained elsewhere. What their earlier versions said stays."""
        for name, learner in self.models.learners.items():
            if name not in models.models or models.models[name].learner.name != learner.name:
                self.pending.forget_model(name)
        self.models = models

    def ignore_waiting_labels(self, ranges: Sequence[TimeRange]) -> int:
        """Disregard for good the labels in these ranges that already wait. Gives their number."""
        self.apply_settings()
        count, (entries, rows) = ignore_labels(self.join.store, ranges)
        labels, times, row_times = (entries[name].copy() for name in ("learned", "label_time", "time"))
        self.take_back_reports(self.pending.cells(rows), labels, times, row_times)
        return count

    def take_back_reports(self, rows: Rows, labels: Ints, times: Ints, row_times: Ints) -> None:
        """Remove these labels, which these rows got at these times, from the entities' histories."""
        if self.settings.entities:
            which = np.flatnonzero(self._is_report(labels))
            self.entities.take_back(self.settings, rows.take(which), times[which], row_times[which])

    def status(self) -> TaskStatus:
        self.apply_settings()
        counts, clock = self.join.counts[0], self.join.clock.reading[0]
        self.scores.widen(len(self.classes))
        entities = self.entities.status(self.settings.entities)
        return TaskStatus(
            partition=self.partition,
            learner=self.learner.name,
            model_id=self.model_id,
            model_version=self.learner.version,
            classes=tuple(self.classes),
            structure=self.learner.structure(),
            predictions=self.predictions,
            rows=dict(zip(ROW_OUTCOMES, counts["rows"].tolist(), strict=True)),
            labels=dict(zip(LABEL_OUTCOMES, counts["labels"].tolist(), strict=True)),
            signals=dict(self.models.signals),
            pending_rows=self.join.store.count(WAITING),
            pending_labels=self.join.store.count(EARLY),
            disk_bytes=self.join.store.disk.size if self.join.store.has_disk else 0,
            held_share=float(self.join.admission[0]["share"]),
            pending_bytes=int(counts["pending_bytes"]),
            overall=self.scores.overall(),
            recent=self.scores.recent(),
            label_delay_counts=tuple(self.scores.delay_counts.tolist()),
            label_delay_seconds=self.scores.delay / 1000,
            target=self.target.name,
            latest_predictions=self.scores.latest_predictions(),
            stream_time=self.join.stream_time if self.join.stream_time > MIN_STREAM_TIME else None,
            wrong_times=int(clock["wrong"]),
            last_wrong_time=int(clock["last_wrong"]) if clock["wrong"] else None,
            times_behind=int(clock["behind"]),
            positive_label=self.settings.positive_label,
            threshold=self.threshold,
            is_learning=not self.settings.pause_learning,
            model_name=self.models.live_name,
            challengers=self.models.challengers(),
            promotions=self.models.promotions,
            entities=entities,
            monitors=self.monitors.status(self.learner, self.join, entities),
        )
