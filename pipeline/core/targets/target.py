"""All that differs between predicting a class and predicting a number.

A label is text in messages, and an int64 inside a task, where NONE stands for no label. Only the target knows what
the other values mean. It has no state: it is given the task's classes, of which a number has none.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Sent
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.scores import Guesses, Scores
from driftline.pipeline.core.settings import TaskSettings
from driftline.schemas.messages import LabelBatch, PredictionBatch
from driftline.schemas.outputs.outcomes import Categorical


class AsSent(NamedTuple):
    """Predictions as their messages had them."""

    predictions: Categorical
    field: str  # of the map of numbers
    names: Sequence[str]
    numbers: Floats  # per row and name
    is_listed: Flags  # likewise


class Target(ABC):
    name: ClassVar[str]  # as in --target
    loss: ClassVar[str]  # the name of the loss by which models are compared
    has_bounded_loss: ClassVar[bool]
    has_classes: ClassVar[bool]

    # Labels

    def refuse_unsuitable(self, settings: Mapping[str, Any]) -> None:  # noqa: B027
        """BadInputError if one makes no sense for this target. They go by the names of TaskSettings' fields."""

    @abstractmethod
    def checked(self, settings: TaskSettings, learner: Learner, classes: Classes) -> TaskSettings:
        """The settings, with their labels spelled as the task knows them. BadInputError if one does not suit."""

    @abstractmethod
    def known_labels(
        self, batch: LabelBatch, learner: Learner, classes: Classes, settings: TaskSettings
    ) -> LabelBatch:
        """The labels, spelled as the task knows them."""

    @abstractmethod
    def encode(self, texts: Sequence[str], classes: Classes) -> Ints:
        """The labels as a task holds them. A new class is added to `classes`."""

    def encode_optional(self, texts: Sequence[str | None], classes: Classes) -> Ints:
        """Likewise, with NONE for None."""
        labels = np.full(len(texts), NONE)
        present = [at for at, text in enumerate(texts) if text is not None]
        labels[present] = self.encode([text for text in texts if text is not None], classes)
        return labels

    @abstractmethod
    def values(self, labels: Ints, classes: Sequence[str]) -> list[Any]:
        """The labels as messages have them, with None for NONE. `encode` takes the `str` of one back."""

    def categorical(self, labels: Ints, classes: Sequence[str]) -> Categorical:
        distinct, codes = np.unique(labels, return_inverse=True)
        return Categorical(self.values(distinct, classes), codes)

    @abstractmethod
    def classes_needed(self, labels: Ints) -> Ints:
        """Per label, the fewest classes that a task which holds it can have."""

    @abstractmethod
    def is_report(self, labels: Ints, classes: Classes, settings: TaskSettings) -> Flags:
        """Which labels the entities' histories count."""

    # Predictions

    @abstractmethod
    def decide(self, outputs: Floats, known: Ints, positive: int, flagged: Flags | None) -> Ints:
        """Per row, the column of a learner's outputs that is its prediction, or -1."""

    @abstractmethod
    def sent(self, predictions: PredictionBatch, classes: Classes) -> Sent:
        """What waiting rows keep of their predictions."""

    @abstractmethod
    def as_sent(self, sent: Sent, classes: Sequence[str]) -> AsSent:
        """The reverse."""

    @abstractmethod
    def sent_size(self, classes: Ints) -> Ints:
        """The floats in a line of that."""

    @abstractmethod
    def compared(self, outputs: Floats, known: Ints) -> Floats | Floats32:
        """What waiting rows keep of each model's outputs, for `losses`. It is no wider than `sent_size`."""

    # Quality

    @abstractmethod
    def losses(self, compared: Floats32, labels: Ints, classes: Sequence[str], learner: Learner) -> Floats:
        """Each row's loss for this learner, or NaN for a line of zeros."""

    @abstractmethod
    def new_scores(self) -> Scores: ...

    # Stored forms. Each raises ArchiveError.

    @abstractmethod
    def read_scores(self, stored: Stored, classes: int) -> Scores: ...

    @abstractmethod
    def read_labels(self, stored: Stored, count: int, classes: int, may_lack: bool = True) -> Ints: ...

    @abstractmethod
    def read_sent(self, stored: Stored, count: int, classes: int) -> Floats32:
        """The lines that `sent` or `compared` gave."""

    @abstractmethod
    def read_outputs(self, stored: Stored, known: Stored, count: int, classes: int) -> tuple[Floats, Ints]:
        """A learner's `Outcome.probabilities` and `Outcome.known`."""

    @abstractmethod
    def choices(self, classes: int) -> int:
        """How many values `Sent.classes` and the baselines' guesses can have, beside NONE."""

    def read_guesses(self, stored: Stored, count: int, classes: int) -> Guesses:
        return stored.array(np.int16, count, 3, least=NONE, most=self.choices(classes) - 1)
