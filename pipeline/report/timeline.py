"""The history of one learner's run, kept in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from driftline.models.base.steps import Structure
from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.status import TaskStatus
from driftline.schemas.messages import Event

MAX_POINTS = 600


@dataclass(frozen=True, slots=True)
class Point:
    labels: int  # learned in this run
    counts: tuple[int, int, int, int]  # so far: scored, then right by the model, majority and last label
    structure: Structure


@dataclass(frozen=True, slots=True)
class Curves:
    """Accuracy over the `window` labels or more before each position."""

    window: int
    labels: Ints
    model: Floats
    majority: Floats
    last_label: Floats


class Timeline:
    """Keeps one point, and one mark of a kind, for each span of labels. The spans double as the run grows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.status: TaskStatus | None = None
        self._origin = 0
        self._span = 1
        self._points: dict[int, Point] = {}
        self._marks: dict[tuple[str, int], int] = {}

    def record(self, status: TaskStatus, events: Sequence[Event]) -> None:
        """Call after every batch."""
        if self.status is None:  # a loaded model has learned before
            self._origin = max(0, status.model_version - status.rows["joined"] - status.rows["defaulted"])
        self.status = status
        labels = status.model_version - self._origin
        while labels >= self._span * MAX_POINTS:
            self._span *= 2
            self._points = {span // 2: point for span, point in self._points.items()}
            self._marks = {(kind, span // 2): at for (kind, span), at in self._marks.items()}
        score = status.overall
        counts = (score.scored, score.correct, score.majority_correct, score.last_label_correct)
        self._points[labels // self._span] = Point(labels, counts, status.structure)
        for event in events:
            at = event.model_version - self._origin
            self._marks[event.change or event.type, at // self._span] = at

    @property
    def points(self) -> list[Point]:
        return list(self._points.values())

    def marks(self, kind: str) -> list[int]:
        """Where a drift, a warning or one change of structure came, in labels."""
        return [at for (marked, _), at in self._marks.items() if marked == kind]

    def curves(self) -> Curves:
        labels = np.array([0, *(point.labels for point in self.points)])
        counts = np.array([(0, 0, 0, 0), *(point.counts for point in self.points)])
        window = max(200, int(round(labels[-1] / 100, -2)))
        earlier = np.maximum(np.searchsorted(labels, labels - window, side="right") - 1, 0)
        gained = counts - counts[earlier]
        scored = gained[:, 0] > 0
        return Curves(window, labels[scored], *(gained[scored, 1:] / gained[scored, :1]).T)
