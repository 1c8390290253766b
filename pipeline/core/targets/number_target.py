"""Labels that are numbers. A task holds one as the bits of its float64, of which NONE is a NaN."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.steps import NUMBER_OUTPUTS
from driftline.models.errors import BadInputError
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Sent
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.targets.number_lines import as_kept, from_lines, to_lines
from driftline.pipeline.core.targets.number_scores import BASELINE, NumberScores
from driftline.pipeline.core.targets.target import AsSent, Target
from driftline.schemas.messages import QUANTILE_NAMES, LabelBatch, PredictionBatch
from driftline.schemas.outputs.outcomes import Categorical

_SENT_FLOATS = 2 * (BASELINE + 1)


class NumberTarget(Target):
    name = "number"
    loss = "squared_error"
    has_bounded_loss = False
    has_classes = False

    def refuse_unsuitable(self, settings: Mapping[str, Any]) -> None:
        for name in ("flag_rate", "threshold", "positive_label"):
            if settings.get(name) is not None:
                raise BadInputError(
                    f"--{name.replace('_', '-')} is for flagging a class, and with --target number there are no "
                    "classes. Leave it out, and compare the prediction or one of its quantiles with your own limit."
                )
        if (default := settings.get("default_label")) is not None and not _is_number(default):
            raise BadInputError(
                f"With --target number, --default-label must be a finite number, not {default!r}."
            )

    def checked(self, settings: TaskSettings, learner: Learner, classes: Classes) -> TaskSettings:
        self.refuse_unsuitable(
            {
                name: getattr(settings, name)
                for name in ("flag_rate", "threshold", "positive_label", "default_label")
            }
        )
        return settings

    def known_labels(
        self, batch: LabelBatch, learner: Learner, classes: Classes, settings: TaskSettings
    ) -> LabelBatch:
        return batch

    def encode(self, texts: Sequence[str], classes: Classes) -> Ints:
        try:
            numbers = np.fromiter(map(float, texts), np.float64, len(texts))
        except ValueError:
            numbers = np.array([math.nan])
        if not np.isfinite(numbers).all():
            wrong = next(text for text in texts if not _is_number(text))
            raise BadInputError(f"The label {wrong[:40]!r} is not a finite number, as --target number needs.")
        return (numbers + 0.0).view(np.int64)  # adding 0 makes -0.0 the same label as 0.0

    def values(self, labels: Ints, classes: Sequence[str]) -> list[Any]:
        numbers: list[Any] = np.where(labels == NONE, np.array(None), labels.view(np.float64)).tolist()
        return numbers

    def classes_needed(self, labels: Ints) -> Ints:
        return np.zeros_like(labels)

    def is_report(self, labels: Ints, classes: Classes, settings: TaskSettings) -> Flags:
        """Any label but the default. Without one, any but 0."""
        return np.asarray(
            (labels != NONE) & (labels != self.encode([settings.default_label or "0"], classes))
        )

    def decide(self, outputs: Floats, known: Ints, positive: int, flagged: Flags | None) -> Ints:
        return np.where(known > 0, 0, NONE)

    def sent(self, predictions: PredictionBatch, classes: Classes) -> Sent:
        """The outputs, and room for the baseline's number, which the scores fill in."""
        lines = np.zeros((len(predictions), _SENT_FLOATS), np.float32)
        lines[:, : 2 * NUMBER_OUTPUTS] = to_lines(predictions.probabilities)
        return Sent(predictions.predicted, lines)

    def as_sent(self, sent: Sent, classes: Sequence[str]) -> AsSent:
        said, is_answered = from_lines(sent.probabilities, NUMBER_OUTPUTS), sent.classes != NONE
        numbers = np.where(is_answered, said[:, 0], np.array(None)).tolist()
        predictions = Categorical(numbers, np.arange(len(numbers)))
        is_listed = np.broadcast_to(is_answered[:, None], said[:, 1:].shape)
        return AsSent(predictions, "quantiles", QUANTILE_NAMES, said[:, 1:], is_listed)

    def sent_size(self, classes: Ints) -> Ints:
        return np.full_like(classes, _SENT_FLOATS)

    def compared(self, outputs: Floats, known: Ints) -> Floats32:
        """The expected value, and then a 1, since a line of zeros is no prediction."""
        return np.column_stack([to_lines(outputs[:, :1]), known > 0]).astype(np.float32)

    def losses(self, compared: Floats32, labels: Ints, classes: Sequence[str], learner: Learner) -> Floats:
        errors = from_lines(compared, 1)[:, 0] - as_kept(labels.view(np.float64))
        return np.where(compared.any(axis=1), errors**2, np.nan)

    def new_scores(self) -> NumberScores:
        return NumberScores()

    def read_scores(self, stored: Stored, classes: int) -> NumberScores:
        return NumberScores.from_state(stored)

    def read_labels(self, stored: Stored, count: int, classes: int, may_lack: bool = True) -> Ints:
        labels = stored.array(np.int64, count)
        is_allowed = np.isfinite(labels.view(np.float64)) | (may_lack & (labels == NONE))
        stored.require(is_allowed.all(), "must hold finite numbers")
        return labels

    def read_sent(self, stored: Stored, count: int, classes: int) -> Floats32:
        lines = stored.array(np.float32, count, None)
        stored.require(lines.shape[1] <= _SENT_FLOATS, "is too wide")
        return lines

    def read_outputs(self, stored: Stored, known: Stored, count: int, classes: int) -> tuple[Floats, Ints]:
        return stored.array(np.float64, count, NUMBER_OUTPUTS), known.array(
            np.int64, count, least=0, most=NUMBER_OUTPUTS
        )

    def choices(self, classes: int) -> int:
        return 1


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
