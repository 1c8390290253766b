"""The history of one learner's run, kept in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from driftline.models.base.steps import Structure
from driftline.pipeline.core.monitors.corrected import Corrected
from driftline.pipeline.core.status import ChallengerStatus, TaskStatus
from driftline.pipeline.report.curves import Curves, Totals, moving_figures, totals_of
from driftline.schemas.messages import Event

MAX_POINTS = 600
MAX_INPUT_EVENTS = 20

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Point:
    """How things stood once `labels` rows had settled with a label in this run."""

    labels: int
    time: float  # stream time, or NaN
    totals: Totals
    structure: Structure
    challengers: tuple[ChallengerStatus, ...]


@dataclass(frozen=True, slots=True)
class RowPoint:
    """What could be known once `rows` rows had been predicted."""

    rows: int
    time: float
    figures: dict[str, float]
    corrected: Corrected


class Mark(NamedTuple):
    position: int  # in rows for an input event, else in labels
    time: int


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
        self._marks: dict[str, _Thinned[Mark]] = {}

    def record(self, status: TaskStatus, events: Sequence[Event]) -> None:
        """Call after every batch."""
        has_new_rows = self.status is None or status.predictions > self.status.predictions
        self.status, rows = status, status.predictions
        labels = status.rows["joined"] + status.rows["defaulted"]
        time = math.nan if status.stream_time is None else status.stream_time
        point = Point(labels, time, totals_of(status), status.structure, status.challengers)
        # By rows too, because under --default-label the model changes for a window before any row settles.
        self._points.add(labels + rows, point)
        if has_new_rows:  # labels may go on for weeks after the last row
            self._row_points.add(rows, RowPoint(rows, time, _known_now(status), status.monitors.corrected))
        for event in events:
            if event.type == "input":
                kind, count = "input_recovered" if event.change == "recovered" else "input_broken", rows
                self.input_events += [event][: MAX_INPUT_EVENTS - len(self.input_events)]
            else:  # A model that was loaded or promoted has learned other labels than this run's.
                kind = event.change or event.type
                count = min(max(event.model_version - status.model_version + labels, 0), labels)
            self._marks.setdefault(kind, _Thinned()).add(count + rows, Mark(count, event.event_time))

    @property
    def points(self) -> list[Point]:
        return self._points.items()

    @property
    def row_points(self) -> list[RowPoint]:
        return self._row_points.items()

    def marks(self, kind: str) -> list[Mark]:
        """Where the events of one kind came."""
        return self._marks[kind].items() if kind in self._marks else []

    def curves(self) -> Curves:
        points = self.points
        return moving_figures([point.labels for point in points], [point.totals for point in points])


def _known_now(status: TaskStatus) -> dict[str, float]:
    monitors = status.monitors
    return {
        "estimated_accuracy": monitors.estimate.accuracy,
        "measured_accuracy": status.recent.figures().get("accuracy", math.nan),
        "estimated_precision": monitors.estimate.precision,
        "measured_precision": monitors.recent_ranking.precision,
        "flag_rate": monitors.estimate.flag_rate,
        "weighted_shift": monitors.weighted_shift,
        "prediction_mean": status.latest_predictions.get("prediction_mean", math.nan),
    }
