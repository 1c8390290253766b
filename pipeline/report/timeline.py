"""The history of one learner's run, kept in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from driftline.models.base.steps import Structure
from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.status import ChallengerStatus, TaskStatus
from driftline.schemas.messages import Event

MAX_POINTS = 600
MAX_INPUT_EVENTS = 20

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Point:
    labels: int  # learned in this run
    counts: tuple[int, int, int, int]  # so far: scored, then right by the model, majority and last label
    structure: Structure
    challengers: tuple[ChallengerStatus, ...]


@dataclass(frozen=True, slots=True)
class RowPoint:
    """What could be known once `rows` rows had been predicted."""

    rows: int
    estimated_accuracy: float
    measured_accuracy: float
    flag_rate: float
    weighted_shift: float


@dataclass(frozen=True, slots=True)
class Curves:
    """Accuracy over the `window` labels or more before each position."""

    window: int
    labels: Ints
    model: Floats
    majority: Floats
    last_label: Floats


class _Thinned(Generic[Item]):
    """Keeps the last item of each span of positions. The spans double as the positions grow."""

    def __init__(self) -> None:
        self._span = 1
        self._items: dict[int, Item] = {}

    def add(self, position: int, item: Item) -> None:
        while position >= self._span * MAX_POINTS:
            self._span *= 2
            self._items = {span // 2: kept for span, kept in self._items.items()}
        self._items[position // self._span] = item

    def items(self) -> list[Item]:
        return list(self._items.values())


class Timeline:
    def __init__(self, name: str) -> None:
        self.name = name
        self.status: TaskStatus | None = None
        self.input_events: list[Event] = []  # the first few
        self._points = _Thinned[Point]()
        self._row_points = _Thinned[RowPoint]()
        self._marks: dict[str, _Thinned[int]] = {}

    def record(self, status: TaskStatus, events: Sequence[Event]) -> None:
        """Call after every batch."""
        self.status = status
        score, monitors, rows = status.overall, status.monitors, status.predictions
        labels = status.rows["joined"] + status.rows["defaulted"]
        counts = (score.scored, score.correct, score.majority_correct, score.last_label_correct)
        self._points.add(labels, Point(labels, counts, status.structure, status.challengers))
        estimate = monitors.estimate
        figures = estimate.accuracy, status.recent.accuracy, estimate.flag_rate, monitors.weighted_shift
        self._row_points.add(rows, RowPoint(rows, *figures))
        for event in events:
            if event.type == "input":
                kind, at = "input_recovered" if event.change == "recovered" else "input_broken", rows
                self.input_events += [event][: MAX_INPUT_EVENTS - len(self.input_events)]
            else:  # A model that was loaded or promoted has learned other labels than this run's.
                kind = event.change or event.type
                at = min(max(event.model_version - status.model_version + labels, 0), labels)
            self._marks.setdefault(kind, _Thinned()).add(at, at)

    @property
    def points(self) -> list[Point]:
        return self._points.items()

    @property
    def row_points(self) -> list[RowPoint]:
        return self._row_points.items()

    def marks(self, kind: str) -> list[int]:
        """Where the events of one kind came: in rows for "input_broken" and "input_recovered", else in labels."""
        return self._marks[kind].items() if kind in self._marks else []

    def curves(self) -> Curves:
        labels = np.array([0, *(point.labels for point in self.points)])
        counts = np.array([(0, 0, 0, 0), *(point.counts for point in self.points)])
        window = max(200, int(round(labels[-1] / 100, -2)))
        earlier = np.maximum(np.searchsorted(labels, labels - window, side="right") - 1, 0)
        gained = counts - counts[earlier]
        scored = gained[:, 0] > 0
        return Curves(window, labels[scored], *(gained[scored, 1:] / gained[scored, :1]).T)
