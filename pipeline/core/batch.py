"""What a task is given, and what it gives back."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.pipeline.core.model_group import Answers
from driftline.pipeline.core.outcomes import ModelOutputs, OutcomeBatch
from driftline.schemas.byte_strings import ByteStrings
from driftline.schemas.messages import Event, FeatureBatch, LabelBatch, PredictionBatch

MAX_BATCH_MESSAGES = 32_768
MAX_BATCH_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class Batch:
    """Messages in the order in which they are to be taken."""

    features: FeatureBatch = field(default_factory=FeatureBatch.empty)
    labels: LabelBatch = field(default_factory=LabelBatch.empty)
    is_label: Flags = field(default_factory=lambda: np.empty(0, bool))
    # When it, or each message, was read. Stream time needs it only to know what lies in the future.
    wall_time: int | Ints = field(default_factory=lambda: time.time_ns() // 1_000_000)
    max_bytes: int = (
        MAX_BATCH_BYTES  # the task stops once the rows that it predicted or settled count for this
    )
    promote: str | None = None  # a challenger that becomes the live model before the first message
    detail_bytes: Ints | None = None  # per row, what its details count for, once the task has measured them

    def __len__(self) -> int:
        return len(self.is_label)

    def __getitem__(self, span: slice) -> "Batch":
        first, last, _ = span.indices(len(self))
        if (first, last) == (0, len(self)):
            return self
        first_label, last_label = (int(np.count_nonzero(self.is_label[:end])) for end in (first, last))
        rows = slice(first - first_label, last - last_label)
        return replace(
            self,
            features=self.features[rows],
            labels=self.labels[first_label:last_label],
            is_label=self.is_label[span],
            detail_bytes=None if self.detail_bytes is None else self.detail_bytes[rows],
            wall_time=self.wall_time if isinstance(self.wall_time, int) else self.wall_time[span],
        )


@dataclass(frozen=True, slots=True)
class Recorded:
    """What a batch's rows were given when they were first taken. A redo goes by this."""

    sent: Ints  # the predictions, as the task's class numbers
    details: ByteStrings | None = None  # if outcomes are kept
    answers: Answers | None = None  # with a shared model, which a redo does not have

    def __getitem__(self, span: slice) -> "Recorded":
        details = None if self.details is None else self.details[span]
        if (answers := self.answers) is not None:
            outputs = {name: outputs.take(span) for name, outputs in answers.outputs.items()}
            columns = answers.probabilities[span], answers.known[span], answers.versions[span]
            answers = Answers(answers.classes, *columns, outputs)
        return Recorded(self.sent[span], details, answers)

    @staticmethod
    def concatenate(parts: Sequence["Recorded"]) -> "Recorded":
        """The parts must have the same fields, and their answers the same classes and models."""
        sent, answers = np.concatenate([part.sent for part in parts]), None
        kept = [part.details for part in parts if part.details is not None]
        details = ByteStrings.concatenate(kept) if kept else None
        if every := [part.answers for part in parts if part.answers is not None]:
            answers = Answers(
                every[0].classes,
                np.concatenate([one.probabilities for one in every]),
                np.concatenate([one.known for one in every]),
                np.concatenate([one.versions for one in every]),
                {
                    name: ModelOutputs.concatenate([one.outputs[name] for one in every])
                    for name in every[0].outputs
                },
            )
        return Recorded(sent, details, answers)


@dataclass(frozen=True, slots=True)
class Processed:
    batch: Batch  # as much of it as was taken
    predictions: PredictionBatch
    events: list[Event]
    outcomes: OutcomeBatch | None  # with `keep_outcomes`
    recorded: Recorded
    left_overdue: bool  # whether it stopped before every overdue row was settled

    @property
    def sent(self) -> Ints:
        return self.recorded.sent
