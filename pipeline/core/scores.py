"""What a task keeps of how its predictions did. Each target has its own kind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.arrays import Floats32, Ints
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Updates
from driftline.pipeline.core.status import LABEL_DELAY_BUCKETS, MAX_COUNT, NumberScore, Score
from driftline.pipeline.core.steps import Schedule

# Per row, the classes that SENT, MAJORITY and LAST_LABEL gave it, or -1. For a number, 0 says that there was one.
Guesses = NDArray[np.int16]
SENT, MAJORITY, LAST_LABEL = range(3)


@dataclass(kw_only=True)
class Scores(ABC):
    delay: float = 0.0  # from rows to their labels, in milliseconds, summed
    delay_counts: Ints = field(default_factory=lambda: np.zeros(len(LABEL_DELAY_BUCKETS) + 1, np.int64))

    @abstractmethod
    def record(self, schedule: Schedule, updates: Updates, guesses: Guesses, sent: Floats32) -> None:
        """Score the rows that settled with a label. `guesses` and `sent` have a line for each row of the steps.

        What the baselines say of the new rows is written into them.
        """

    @abstractmethod
    def overall(self) -> Score | NumberScore: ...

    @abstractmethod
    def recent(self) -> Score | NumberScore: ...

    @abstractmethod
    def state(self) -> Tree: ...

    def latest_predictions(self) -> dict[str, float]:
        """Figures of the last predictions, which need no label."""
        return {}

    def widen(self, classes: int) -> None:  # noqa: B027
        """Make room for this many classes."""

    def record_delays(self, milliseconds: Ints) -> None:
        buckets = np.searchsorted(LABEL_DELAY_BUCKETS, milliseconds / 1000)
        self.delay_counts += np.bincount(buckets, minlength=len(self.delay_counts))
        self.delay += float(milliseconds.sum(dtype=float))

    @staticmethod
    def read_delay_counts(stored: Stored) -> Ints:
        return stored.array(np.int64, len(LABEL_DELAY_BUCKETS) + 1, least=0, most=MAX_COUNT)
