"""One partition's task: predict on arrival, hold the row, join its label, score what was sent, learn."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_64_intdigest

from driftline.models.base.learner import Learner
from driftline.models.base.steps import DRIFT_LEVELS, PREDICT, STRUCTURE_CHANGES, Signal, Steps
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints, Keys, Records
from driftline.pipeline.core.join import order
from driftline.pipeline.core.join.index import (
    EARLY,
    NONE,
    WAITING,
    JoinIndex,
    new_ledger,
    slots_in,
    with_room,
)
from driftline.pipeline.core.join.kernel import MESSAGE, TALLY, TICK, Rules, join
from driftline.pipeline.core.join.pending import BYTES_PER_CELL, BYTES_PER_ROW, SENT, PendingRows, WaitingRows
from driftline.pipeline.core.scores import Scores
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.status import LABEL_OUTCOMES, ROW_OUTCOMES, TaskStatus
from driftline.schemas.messages import Event, FeatureBatch, LabelBatch, PredictionBatch

# Bounds the memory of one batch's probabilities and memos.
MAX_BATCH_MESSAGES = 32_768


@dataclass(frozen=True, slots=True)
class Batch:
    """Messages in the order in which they are to be taken."""

    features: FeatureBatch
    labels: LabelBatch
    is_label: Flags

    def __len__(self) -> int:
        return len(self.is_label)


@dataclass(frozen=True, slots=True)
class Processed:
    predictions: PredictionBatch
    events: list[Event]
    sent: Ints  # the predictions, as the task's class numbers


def new_model_id() -> str:
    return secrets.token_hex(8)


@dataclass
class Task:
    learner: Learner
    settings: TaskSettings
    partition: int = 0
    model_id: str = field(default_factory=new_model_id)
    # Every label seen has a number here. They outlive a change of model; the learner has numbers of its own.
    classes: dict[str, int] = field(default_factory=dict)
    clock: Ints = field(default_factory=order.new_clock)
    ledger: JoinIndex = field(default_factory=new_ledger)
    waiting: WaitingRows = field(default_factory=WaitingRows)
    scores: Scores = field(default_factory=Scores)
    tally: Records = field(default_factory=lambda: np.zeros(1, TALLY))
    signals: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(DRIFT_LEVELS + STRUCTURE_CHANGES, 0)
    )

    def __post_init__(self) -> None:
        self._number(self.learner.classes)

    @property
    def memo_shape(self) -> tuple[int, int]:
        return 1 + len(self.learner.classes), self.learner.lanes

    def next_batch(self, features: FeatureBatch, labels: LabelBatch, supplies: tuple[int, int]) -> Batch:
        """The first of these buffered messages whose order is certain. Nothing changes until `process`."""
        is_label = order.merge(
            features.times, labels.times, supplies, self.clock, self.settings.window, MAX_BATCH_MESSAGES
        )
        label_count = int(np.count_nonzero(is_label))
        return Batch(features[: len(is_label) - label_count], labels[:label_count], is_label)

    def process(self, batch: Batch, sent: Ints | None = None) -> Processed:
        """Take a batch. A redo passes what was `sent` the first time, which is what must be scored."""
        rules = self._rules()
        return self._run(batch.features, self._messages(batch), rules, sent)

    def end_windows(self) -> Processed:
        """Let every window end, because no message will follow."""
        tick = np.array([(TICK, 0, order.MAX_STREAM_TIME, order.MAX_STREAM_TIME, 0)], MESSAGE)
        return self._run(FeatureBatch.empty(), tick, self._rules(), None)

    def replace_learner(self, learner: Learner) -> None:
        """Go on with another model. The waiting rows, and the counts, stay."""
        self.learner, self.model_id = learner, new_model_id()
        self._number(learner.classes)
        self.waiting.blank_memos(slots_in(self.ledger, WAITING))

    def status(self) -> TaskStatus:
        tally = self.tally[0]
        return TaskStatus(
            partition=self.partition,
            learner=self.learner.name,
            model_id=self.model_id,
            model_version=self.learner.version,
            classes=tuple(self.classes),
            structure=self.learner.structure(),
            predictions=int(tally["predictions"]),
            rows={outcome: int(tally[f"rows_{outcome}"]) for outcome in ROW_OUTCOMES},
            labels={outcome: int(tally[f"labels_{outcome}"]) for outcome in LABEL_OUTCOMES},
            signals=dict(self.signals),
            pending_rows=int(self.ledger.lengths[WAITING]),
            pending_labels=int(self.ledger.lengths[EARLY]),
            pending_bytes=int(tally["pending_bytes"]),
            overall=self.scores.overall(),
            recent=self.scores.recent(),
            label_delay_counts=tuple(self.scores.delay_counts.tolist()),
            label_delay_seconds=float(self.scores.totals[0]["delay"]) / 1000,
        )

    def _rules(self) -> Rules:
        settings = self.settings
        default = NONE if settings.default_label is None else int(self._number([settings.default_label])[0])
        caps = settings.max_pending_rows, settings.max_pending_bytes, settings.max_remembered_ids
        return Rules(settings.window, *caps, float(settings.train_sample), default)

    def _messages(self, batch: Batch) -> Records:
        features, labels = batch.features, batch.labels
        at_rows, at_labels = np.flatnonzero(~batch.is_label), np.flatnonzero(batch.is_label)
        times, values = np.zeros((2, len(batch)), np.int64)
        ids = np.empty(len(batch), np.uint64)
        times[at_rows], times[at_labels] = features.times, labels.times
        ids[at_rows], ids[at_labels] = _hash(features.ids), _hash(labels.ids)

        classes_before = len(self.classes)
        values[at_labels] = self._number(labels.labels) + 1
        classes_then = np.maximum(np.maximum.accumulate(values)[at_rows], classes_before)
        memo_bytes = 4 * self.learner.lanes * (1 + classes_then)
        values[at_rows] = BYTES_PER_ROW + BYTES_PER_CELL * np.diff(features.rows.starts) + memo_bytes
        values[at_labels] -= 1

        messages = np.empty(len(batch), MESSAGE)
        messages["kind"], messages["id"], messages["time"], messages["value"] = (
            batch.is_label,
            ids,
            times,
            values,
        )
        messages["now"] = order.advance(self.clock, batch.is_label, times, self.settings.window)
        return messages

    def _run(self, features: FeatureBatch, messages: Records, rules: Rules, sent: Ints | None) -> Processed:
        # 1. Join: which steps there are, and which rows are left waiting.
        self.ledger = with_room(self.ledger, len(messages))
        joined = join(self.ledger, rules, self.tally, messages)

        # 2. Put the rows from earlier batches whose turn has come before the new ones.
        step_rows, step_labels = joined.steps["row"], joined.steps["label"].copy()
        is_earlier = step_rows < 0
        earlier = self.waiting.get(~step_rows[is_earlier], self.memo_shape)
        first_new = len(earlier.rows)
        step_rows = np.where(is_earlier, np.cumsum(is_earlier) - 1, step_rows + first_new)
        rows = Rows.concatenate([earlier.rows, features.rows]) if first_new else features.rows

        # 3. Predict and learn, step by step.
        outcome = self.learner.run(Steps(rows, earlier.memos, step_rows, step_labels, list(self.classes)))
        predicted = np.full(len(features), -1)
        if self.learner.classes:
            predicted = np.where(outcome.known > 0, outcome.probabilities.argmax(axis=1), -1)
        numbers = self._number(self.learner.classes)
        sent = np.append(numbers, -1)[predicted] if sent is None else sent

        # 4. Score.
        guesses = np.concatenate([earlier.guesses, np.empty((len(features), 3), np.int16)])
        guesses[first_new:, SENT] = sent
        learns = step_labels != PREDICT
        chances = self._chances(outcome.memos, step_rows[learns], step_labels[learns], numbers)
        self.scores.record(step_rows, step_labels, guesses, chances)
        self.scores.record_delays(joined.delays)

        # 5. Keep the rows that still wait.
        self.waiting.drop(joined.released)
        held = np.flatnonzero(joined.held != NONE)
        self.waiting.put(joined.held[held], PendingRows(rows, outcome.memos, guesses), held + first_new)

        predictions = PredictionBatch(
            ids=features.ids,
            times=features.times,
            classes=tuple(self.learner.classes),
            predicted=predicted,
            probabilities=outcome.probabilities,
            known=outcome.known,
            versions=outcome.versions,
            partition=self.partition,
            model_id=self.model_id,
        )
        return Processed(predictions, self._announce(outcome.signals, joined.steps["time"]), sent)

    def _chances(self, memos: Floats32, rows: Ints, labels: Ints, numbers: Ints) -> Floats:
        """The probability that each row's prediction gave its true class."""
        memo_lines = np.zeros(len(self.classes), np.int64)
        memo_lines[numbers] = 1 + np.arange(len(numbers))
        lines = memo_lines[labels]
        chances = np.where(lines > 0, memos[rows, lines, 0], 0.0).astype(np.float64)
        return np.where(memos[rows, 0, 0] > 0, chances, np.nan)

    def _announce(self, signals: Iterable[Signal], times: Ints) -> list[Event]:
        events = []
        for signal in signals:
            self.signals[signal.kind] += 1
            kind, change = (signal.kind, None) if signal.kind in DRIFT_LEVELS else ("structure", signal.kind)
            size = signal.version, signal.layers, signal.nodes
            events.append(Event(kind, change, *size, self.partition, int(times[signal.step]), self.model_id))
        return events

    def _number(self, labels: Sequence[str]) -> Ints:
        classes = self.classes
        for label in dict.fromkeys(labels):
            classes.setdefault(label, len(classes))
        self.scores.widen(len(classes))
        return np.fromiter(map(classes.__getitem__, labels), np.int64, len(labels))


def _hash(ids: Sequence[str]) -> Keys:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids))
