"""Runs a task over a source, and sums up how it did."""

import math
from collections.abc import Iterable, Iterator, Mapping
from time import perf_counter, time_ns
from typing import Any, TypeVar

import numpy as np

from driftline.models.base.steps import STRUCTURE_CHANGES
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.join.index import WAITING
from driftline.pipeline.core.join.joiner import Known
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME, RECENT_TIMES, latest_time
from driftline.pipeline.core.offline import compile_kernels, run_offline
from driftline.pipeline.core.task import Processed, Task
from driftline.pipeline.core.warm_start import WarmStart
from driftline.schemas.messages import FeatureBatch, LabelBatch

Item = TypeVar("Item")


class Evaluation:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._answered = 0
        self._seconds = 0.0
        self._row_times = self._label_times = np.zeros(0, np.int64)  # the latest of each

    def run(self, pairs: Iterable[tuple[FeatureBatch, LabelBatch]]) -> Iterator[Processed]:
        """Process the source. Follow it with `finish`."""
        for learner in self.task.models.learners.values():
            compile_kernels(learner)
        # Reading happens inside the run, so its time is taken off again.
        for processed in self._timed(run_offline(self.task, self._timed(pairs, sign=-1), end_windows=False)):
            batch = processed.batch
            self._answered += int((processed.sent >= 0).sum())
            self._label_times = self._latest(self._label_times, batch.labels.times)
            self._row_times = self._latest(self._row_times, batch.features.times)
            yield processed

    def finish(self, has_label_times: bool) -> Iterator[Processed]:
        """Learn the rows that wait for a deadline.

        Label times show that labels take time to come. Then a row whose window is still open when the data
        ends may yet get one, and learning it as the default would teach the model, last of all, that the
        reported class has vanished.
        """
        settings = self.task.settings
        if settings.default_label is not None and has_label_times:
            yield from self._timed(self.task.end_windows(until=self._known.windows))
        elif settings.default_label is not None or settings.label_settle:
            yield from self._timed(self.task.end_windows())

    @property
    def continues_at(self) -> int:
        """The event time from which a stream should read, to learn what this run did not."""
        known, waiting = self._known, (part.entries["time"] for part in self.task.join.store.scan(WAITING))
        # A row that is dated long ago waits from its arrival, which is no reason to read the years since.
        first, end = known.windows - self.task.settings.window, known.rows + 1
        return min((int(times[times >= first].min(initial=end)) for times in waiting), default=end)

    def warm_start(self, has_times: bool = True) -> WarmStart:
        return WarmStart.of(self.task, self._known, has_times)

    @property
    def _known(self) -> Known:
        join, window = self.task.join, self.task.settings.window
        rows = latest_time(self._row_times, window)
        # There may be too few labels to tell a wrong time among them, so the rows' times are judged with them.
        end = max(
            latest_time(np.append(self._row_times.clip(max=rows), self._label_times), window),
            join.stream_time,
            rows,
        )
        labels = int(self._label_times[self._label_times <= end].max(initial=MIN_STREAM_TIME))
        is_held = join.window_time < join.stream_time
        return Known(rows, labels, join.window_time if is_held else end)

    def summary(self) -> dict[str, Any]:
        """JSON values. A figure that has no meaning yet is None."""
        status = self.task.status()
        score, structure = status.overall, status.structure
        figures = score.figures()
        if status.positive_label is not None:
            figures |= status.monitors.overall_ranking.figures()
        if status.threshold is not None:
            figures["threshold"] = status.threshold
        challengers = {
            "model": status.model_name,
            "promotions": status.promotions,
            "challengers": [_json_values(one.figures(self.task.target.loss)) for one in status.challengers],
        }
        return {
            "learner": status.learner,
            "rows": status.predictions,
            "answered": self._answered,
            "scored": score.scored,
            **_json_values(figures),
            "layers": structure.layers,
            "nodes": structure.nodes,
            "parameters": structure.parameters,
            "drifts": status.signals["drift"],
            "warnings": status.signals["warning"],
            "structure_changes": {change: status.signals[change] for change in STRUCTURE_CHANGES},
            "overflow": dict(structure.overflow),
            "row_outcomes": {**status.rows, "pending": status.pending_rows},
            "label_outcomes": {**status.labels, "pending": status.pending_labels},
            "input_events": dict(status.monitors.input_events),
            "rows_per_second": status.predictions / self._seconds,
            **(challengers if status.challengers else {}),
        }

    def _latest(self, earlier: Ints, times: Ints) -> Ints:
        """The last few hundred times. Any that leapt into the future is beyond all that counted, and is left out."""
        last = max(self.task.join.clock.recent.max(), time_ns() // 1_000_000)
        return np.append(earlier, times[times <= last])[-RECENT_TIMES:]

    def _timed(self, items: Iterable[Item], sign: int = 1) -> Iterator[Item]:
        started = perf_counter()
        for item in items:
            self._seconds += sign * (perf_counter() - started)
            yield item
            started = perf_counter()
        self._seconds += sign * (perf_counter() - started)


def _json_values(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in figures.items()
    }
