"""Runs a task over a source, and sums up how it did."""

import math
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any, TypeVar

from driftline.models.base.steps import STRUCTURE_CHANGES
from driftline.pipeline.core.offline import compile_kernels, run_offline
from driftline.pipeline.core.task import Processed, Task
from driftline.schemas.messages import FeatureBatch, LabelBatch

Item = TypeVar("Item")


class Evaluation:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._answered = 0
        self._seconds = 0.0

    def run(self, pairs: Iterable[tuple[FeatureBatch, LabelBatch]]) -> Iterator[Processed]:
        compile_kernels(self.task.learner)
        # Reading happens inside the run, so its time is taken off again.
        for processed in self._timed(run_offline(self.task, self._timed(pairs, sign=-1)), sign=1):
            self._answered += int((processed.sent >= 0).sum())
            yield processed

    def summary(self) -> dict[str, Any]:
        """JSON values. A figure that has no meaning yet is None."""
        status = self.task.status()
        score, structure = status.overall, status.structure
        figures = {
            "accuracy": score.accuracy,
            "majority_accuracy": score.majority_accuracy,
            "last_label_accuracy": score.last_label_accuracy,
            "kappa": score.kappa,
            "log_loss": score.log_loss,
        }
        return {
            "learner": status.learner,
            "rows": status.predictions,
            "answered": self._answered,
            "scored": score.scored,
            **{name: None if math.isnan(value) else value for name, value in figures.items()},
            "layers": structure.layers,
            "nodes": structure.nodes,
            "parameters": structure.parameters,
            "drifts": status.signals["drift"],
            "warnings": status.signals["warning"],
            "structure_changes": {change: status.signals[change] for change in STRUCTURE_CHANGES},
            "overflow": dict(structure.overflow),
            "row_outcomes": {**status.rows, "pending": status.pending_rows},
            "label_outcomes": {**status.labels, "pending": status.pending_labels},
            "rows_per_second": status.predictions / self._seconds,
        }

    def _timed(self, items: Iterable[Item], sign: int) -> Iterator[Item]:
        started = perf_counter()
        for item in items:
            self._seconds += sign * (perf_counter() - started)
            yield item
            started = perf_counter()
        self._seconds += sign * (perf_counter() - started)
