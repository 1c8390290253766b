"""Labels that are classes. A task holds one as its number among the task's classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.inputs.texts import spelled_as
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Sent
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.decision import decide
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.targets.class_scores import ClassScores, log_losses
from driftline.pipeline.core.targets.target import AsSent, Target
from driftline.schemas.messages import LabelBatch, PredictionBatch

_MOST_PROBABILITY = 1.001  # rounding can take one past 1


class ClassTarget(Target):
    name = "class"
    loss = "log_loss"
    has_bounded_loss = True
    has_classes = True

    def checked(self, settings: TaskSettings, learner: Learner, classes: Classes) -> TaskSettings:
        default, positive = settings.default_label, settings.positive_label
        names = [name for name in (default, positive) if name is not None]
        if all(name in learner.classes for name in names):
            return settings
        spelled = spelled_as(names, learner.classes, classes)
        if all(name == spelling for name, spelling in spelled.items()):
            return settings
        return replace(
            settings,
            default_label=default and spelled[default],
            positive_label=positive and spelled[positive],
        )

    def known_labels(
        self, batch: LabelBatch, learner: Learner, classes: Classes, settings: TaskSettings
    ) -> LabelBatch:
        if set(batch.labels).issubset(learner.classes):
            return batch
        flags = filter(None, (settings.default_label, settings.positive_label))
        spelled = spelled_as(batch.labels, learner.classes, classes, flags)
        return replace(batch, labels=list(map(spelled.__getitem__, batch.labels)))

    def encode(self, texts: Sequence[str], classes: Classes) -> Ints:
        return classes.number(texts)

    def values(self, labels: Ints, classes: Sequence[str]) -> list[Any]:
        return list(map([*classes, None].__getitem__, labels.tolist()))

    def classes_needed(self, labels: Ints) -> Ints:
        return labels + 1

    def is_report(self, labels: Ints, classes: Classes, settings: TaskSettings) -> Flags:
        """Any label but the default. Without one, the positive label; without that, any class but the first."""
        if settings.default_label is None and settings.positive_label is not None:
            return np.asarray(labels == classes.find(settings.positive_label))
        return np.asarray((labels != NONE) & (labels != max(classes.find(settings.default_label), 0)))

    def decide(self, outputs: Floats, known: Ints, positive: int, flagged: Flags | None) -> Ints:
        return decide(outputs, known, positive, flagged)

    def sent(self, predictions: PredictionBatch, classes: Classes) -> Sent:
        numbers = classes.number(predictions.classes)
        probabilities = np.zeros((len(predictions), len(classes)), np.float32)
        probabilities[:, numbers] = predictions.probabilities
        return Sent(np.append(numbers, NONE)[predictions.predicted], probabilities)

    def as_sent(self, sent: Sent, classes: Sequence[str]) -> AsSent:
        # A class that the model had not met has 0, and was not in the prediction.
        chances = sent.probabilities.astype(np.float64)
        return AsSent(
            self.categorical(sent.classes, classes), "probabilities", classes, chances, chances != 0
        )

    def sent_size(self, classes: Ints) -> Ints:
        return classes

    def compared(self, outputs: Floats, known: Ints) -> Floats:
        return outputs

    def losses(self, compared: Floats32, labels: Ints, classes: Sequence[str], learner: Learner) -> Floats:
        own = Classes(learner.classes)
        return log_losses(compared, np.array([own.find(name) for name in classes])[labels])

    def new_scores(self) -> ClassScores:
        return ClassScores()

    def read_scores(self, stored: Stored, classes: int) -> ClassScores:
        return ClassScores.from_state(stored, classes)

    def read_labels(self, stored: Stored, count: int, classes: int, may_lack: bool = True) -> Ints:
        return stored.array(np.int64, count, least=NONE if may_lack else 0, most=classes - 1)

    def read_sent(self, stored: Stored, count: int, classes: int) -> Floats32:
        probabilities = stored.array(np.float32, count, None, least=0, most=_MOST_PROBABILITY)
        stored.require(probabilities.shape[1] <= classes, "has too many classes")
        return probabilities

    def read_outputs(self, stored: Stored, known: Stored, count: int, classes: int) -> tuple[Floats, Ints]:
        return (
            stored.array(np.float64, count, classes, least=0, most=_MOST_PROBABILITY),
            known.array(np.int64, count, least=0, most=classes),
        )

    def choices(self, classes: int) -> int:
        return classes
