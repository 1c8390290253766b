"""One partition's task: predict on arrival, hold the row, join its label, score what was sent, learn.

A batch passes three stages, each with state of its own: the join, the models, and the scores and monitors.
"""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.steps import NOTHING_SAVED, Steps
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Ints, Keys
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.core.activity import Activity, SettledRows
from driftline.pipeline.core.batch import MAX_BATCH_BYTES, MAX_BATCH_MESSAGES, Batch, Processed, Recorded
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.decision import FlagRate
from driftline.pipeline.core.events import batch_events
from driftline.pipeline.core.intake import ROWS_BETWEEN_LOOKS, looks_for_winner, take_batch
from driftline.pipeline.core.join import order
from driftline.pipeline.core.join.index import EARLY, NONE, WAITING
from driftline.pipeline.core.join.joiner import Join
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.core.model_group import Answers, Configured, ModelGroup
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.outcomes import ModelOutputs, OutcomeBatch, pack_details, stacked, unpack_details
from driftline.pipeline.core.pending import PendingRows, PendingStore
from driftline.pipeline.core.predictions import predictions_of
from driftline.pipeline.core.scores import SENT, Scores, log_losses
from driftline.pipeline.core.settings import TaskSettings, TimeRange
from driftline.pipeline.core.status import LABEL_OUTCOMES, ROW_OUTCOMES, TaskStatus
from driftline.pipeline.core.steps import interleave
from driftline.schemas.messages import Event, FeatureBatch, LabelBatch, PredictionBatch

__all__ = ["Batch", "Processed", "Task"]


class Task:
    def __init__(self, learner: Learner, settings: TaskSettings, partition: int = 0) -> None:
        self.settings, self.partition = settings, partition
        self.classes = Classes(learner.classes)
        self.join = Join()
        self.pending = PendingStore()
        self.models = ModelGroup(learner)
        self.flag_rate = FlagRate()
        self.scores = Scores()
        self.monitors = Monitors()

    @classmethod
    def start(
        cls, choice: LearnerChoice, settings: TaskSettings, partition: int = 0, partitions: int = 1
    ) -> "Task":
        """A task without state, with the chosen learner and challengers."""
        task = cls(choice.fresh(partition, partitions), settings, partition)
        task.configure(choice)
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
        return self.flag_rate.threshold if self.settings.flag_rate else self.settings.threshold

    @property
    def has_overdue(self) -> bool:
        """Whether `process` has rows to settle even without a message."""
        self._apply_settings()
        return self.join.has_overdue(MIN_STREAM_TIME)

    # Taking messages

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
        return Batch(
            features[: len(is_label) - label_count], labels[:label_count], is_label, wall_time, max_bytes
        )

    def process(
        self, batch: Batch, recorded: Recorded | None = None, until: int = MIN_STREAM_TIME
    ) -> Processed:
        """Take as much of a batch as its limit allows. Windows that end before `until` are ended too."""
        events = [self._promote(batch.promote)] if batch.promote else []
        first_number = self.predictions
        self._apply_settings()
        # A shared model can know classes before this partition meets them. A redo must number them alike.
        self.classes.number(
            recorded.answers.classes if recorded and recorded.answers else self.learner.classes
        )
        batch, joined = take_batch(batch, self.join, self.classes, self.models, self.settings, until)
        features, is_label, settled = batch.features, batch.is_label, joined.settled
        if not joined.is_used.all():
            features, is_label = (
                features.take(np.flatnonzero(joined.is_used[~is_label])),
                is_label[joined.is_used],
            )
        if recorded is not None and len((recorded := recorded[: len(features)]).sent) < len(features):
            raise ArchiveError("is damaged: its changelog lacks a prediction")

        # 1. The steps. The rows from earlier batches that have now settled come before the new ones.
        is_earlier = settled["row"] < 0
        earlier_slots = ~settled["row"][is_earlier]
        earlier = self.pending.get(earlier_slots, self.models.models, self.settings.keep_outcomes)
        first_new = len(earlier_slots)
        positions = np.where(is_earlier, np.cumsum(is_earlier) - 1, settled["row"] + first_new)
        rows = Rows.concatenate([earlier.rows, features.rows]) if first_new else features.rows
        labelled = np.flatnonzero(settled["label"] != NONE)
        learned, labels = positions[labelled], settled["label"][labelled]
        order_of_steps = interleave(
            np.arange(first_new, len(rows)), learned, labels, settled["after"][labelled] - first_number
        )
        steps = Steps(rows, NOTHING_SAVED, *order_of_steps, list(self.classes))

        # 2. Predict and learn.
        answers, outputs = self._answer(steps, earlier, recorded)
        predictions = predictions_of(
            features, answers, self.settings, self.flag_rate, self.partition, self.model_id
        )
        numbers = self.classes.number(answers.classes)
        probabilities = np.zeros((len(features), len(self.classes)), np.float32)
        probabilities[:, numbers] = answers.probabilities
        if recorded is None:
            recorded = self._record(predictions, features.rows, numbers, answers, first_new)
        sent = recorded.sent
        if sent.max(initial=-1) >= len(self.classes):
            raise ArchiveError("is damaged: its changelog has a prediction of an unknown class")

        # 3. Score, and keep the rows that still wait.
        guesses = np.concatenate([earlier.guesses, np.empty((len(features), 3), np.int16)])
        guesses[first_new:, SENT] = sent
        details = None if earlier.details is None else [*earlier.details, *(recorded.details or ())]
        every = PendingRows(rows, guesses, stacked(earlier.probabilities, probabilities), outputs, details)
        self.scores.widen(len(self.classes))
        self.scores.record(steps.row, steps.label, guesses, log_losses(every.probabilities[learned], labels))
        self.scores.record_delays(joined.delays)
        self.pending.drop(earlier_slots)
        waiting = np.flatnonzero(joined.slots != NONE)
        self.pending.put(joined.slots[waiting], every, waiting + first_new)

        # 4. Report.
        settled_rows = SettledRows(
            numbers=settled["number"].copy(),
            after=settled["after"].copy(),
            times=settled["time"].copy(),
            outcomes=settled["outcome"].copy(),
            labels=settled["label"].copy(),
            label_times=settled["label_time"].copy(),
            sent=guesses[positions, SENT].astype(np.int64),
            probabilities=every.probabilities[positions],
        )
        activity = Activity(
            features=features,
            labels=batch.labels,
            is_label=is_label,
            label_outcomes=joined.label_outcomes,
            positive=self.classes.find(self.settings.positive_label),
            first_number=first_number,
            sent=sent,
            probabilities=probabilities,
            settled=settled_rows,
        )
        findings, learn_times = self.monitors.observe(activity), settled["at"][labelled]
        events += batch_events(
            self.models, answers, findings, steps, features.times, learn_times, self.partition
        )
        outcomes = self._outcomes(settled_rows, settled["id"], every, positions)
        if not self.settings.shared_model:
            self.models.compare(outputs, learned, labels, steps.names)
            is_time_to_look = bool(features) and self.predictions % ROWS_BETWEEN_LOOKS == 0
            if (
                looks_for_winner(self.models, self.settings)
                and is_time_to_look
                and (winner := self.models.winner())
            ):
                events.append(self._promote(winner))
        return Processed(batch, predictions, events, outcomes, recorded, self.has_overdue)

    def end_windows(self, until: int | None = None) -> Iterator[Processed]:
        """End the waits that end before `until`, or all of them, because no message will follow."""
        until = MAX_STREAM_TIME if until is None else until
        self._apply_settings()
        while self.join.has_overdue(until):
            yield self.process(Batch(), until=until)

    def _apply_settings(self) -> None:
        settings = self.settings
        self.classes.number(
            [name for name in (settings.default_label, settings.positive_label) if name is not None]
        )
        self.join.use(settings, self.classes.find(settings.default_label))

    def _answer(
        self, steps: Steps, earlier: PendingRows, recorded: Recorded | None
    ) -> tuple[Answers, dict[str, ModelOutputs]]:
        """The live model's answers, and what every model has said of every row of the steps."""
        if recorded is not None and (answers := recorded.answers) is not None:
            nothing = ModelOutputs(*np.zeros((2, len(earlier.rows), 0), np.float32))
            return answers, {
                name: ModelOutputs.concatenate([earlier.outputs.get(name, nothing), outputs])
                for name, outputs in answers.outputs.items()
            }
        settings = self.settings
        learn = not (settings.pause_learning or settings.shared_model)
        reasons = settings.reasons if recorded is None else 0
        answers = self.models.run(steps, earlier.outputs, learn, reasons, settings.positive_label)
        return answers, dict(answers.outputs)

    def _record(
        self, predictions: PredictionBatch, rows: Rows, numbers: Ints, answers: Answers, first_new: int
    ) -> Recorded:
        sent = np.append(numbers, -1)[predictions.predicted]
        details = pack_details(predictions, rows) if self.settings.keep_outcomes else None
        if not self.settings.shared_model:
            return Recorded(sent, details)
        outputs = {name: outputs.take(slice(first_new, None)) for name, outputs in answers.outputs.items()}
        return Recorded(sent, details, answers._replace(outputs=outputs))

    def _outcomes(
        self, settled: SettledRows, ids: Keys, every: PendingRows, positions: Ints
    ) -> OutcomeBatch | None:
        if every.details is None:
            return None
        return OutcomeBatch(
            settled=settled,
            classes=tuple(self.classes),
            is_learned=not self.settings.pause_learning,
            id_hashes=np.ascontiguousarray(ids),
            rows=every.rows.take(positions),
            outputs={name: outputs.take(positions) for name, outputs in every.outputs.items()},
            saved_layouts={name: learner.saved_layout for name, learner in self.models.learners.items()},
            details=[unpack_details(every.details[position]) for position in positions.tolist()],
        )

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
        self._apply_settings()
        return self.join.ignore_labels(ranges)

    def waiting_pages(self, rows: int = 8_192) -> Iterator[tuple[Ints, Ints, Rows]]:
        """The waiting rows, oldest first, as their slots, their numbers and their cells."""
        slots = self.join.pending_slots()
        for start in range(0, len(slots), rows):
            page = slots[start : start + rows]
            yield page, self.join.index.entries["number"][page], self.pending.cells.get(page)

    def set_saved(self, name: str, slots: Ints, saved: Floats32) -> None:
        """Replace a model's saved outputs for these waiting rows. What was sent stays."""
        self.pending.saved[name].put(slots, saved)

    def status(self) -> TaskStatus:
        counts, clock = self.join.counts[0], self.join.clock.reading[0]
        self.scores.widen(len(self.classes))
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
            pending_rows=int(self.join.index.lengths[WAITING]),
            pending_labels=int(self.join.index.lengths[EARLY]),
            pending_bytes=int(counts["pending_bytes"]),
            overall=self.scores.overall(),
            recent=self.scores.recent(),
            label_delay_counts=tuple(self.scores.delay_counts.tolist()),
            label_delay_seconds=float(self.scores.totals[0]["delay"]) / 1000,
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
            monitors=self.monitors.status(self.learner),
        )
