"""The history of one learner's run, kept in bounded memory."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import Generic, TypeVar

import numpy as np

from driftline.models.base.steps import Structure
from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.status import ChallengerStatus, NumberScore, Score, TaskStatus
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
    numbers: NumberScore | None = None  # so far, with --target number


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


@dataclass(frozen=True, slots=True)
class NumberCurves:
    """The figures of a `NumberScore`, likewise."""

    window: int
    labels: Ints
    figures: dict[str, Floats]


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
        if isinstance(score, Score):
            counts, numbers = (
                (score.scored, score.correct, score.majority_correct, score.last_label_correct),
                None,
            )
        else:
            counts, numbers = (score.scored, 0, 0, 0), score
        self._points.add(labels, Point(labels, counts, status.structure, status.challengers, numbers))
        estimate, accuracy = monitors.estimate, status.recent.figures().get("accuracy", np.nan)
        figures = estimate.accuracy, accuracy, estimate.flag_rate, monitors.weighted_shift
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
        window, labels, gained = self._gained([point.counts for point in self.points], 4)
        return Curves(window, labels, *(gained[:, 1:] / gained[:, :1]).T)

    def number_curves(self) -> NumberCurves:
        sums = [astuple(point.numbers) for point in self.points if point.numbers]
        window, labels, gained = self._gained(sums, len(fields(NumberScore)))
        figures = [NumberScore(*line).figures() for line in gained.tolist()]
        names = figures[0] if figures else ()
        return NumberCurves(
            window, labels, {name: np.array([one[name] for one in figures]) for name in names}
        )

    def _gained(self, sums: Sequence[tuple[float, ...]], width: int) -> tuple[int, Ints, Floats]:
        """A window, and by how much each point's sums grew over it. The first sum counts the scored rows."""
        labels = np.array([0, *(point.labels for point in self.points)])
        totals = np.array([(0,) * width, *sums], float)
        window = max(200, int(round(labels[-1] / 100, -2)))
        gained = totals - totals[np.maximum(np.searchsorted(labels, labels - window, side="right") - 1, 0)]
        scored = gained[:, 0] > 0
        return window, labels[scored], gained[scored]
