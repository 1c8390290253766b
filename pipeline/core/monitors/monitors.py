"""All of one task's monitors. They are deterministic, however the stream is cut into batches."""

from typing import Self

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.inputs.rows import Rows
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.activity import Activity
from driftline.pipeline.core.monitors.inputs.features import WINDOW
from driftline.pipeline.core.monitors.inputs.monitor import InputMonitor
from driftline.pipeline.core.monitors.labels import LabelMonitor
from driftline.pipeline.core.monitors.predictions import PredictionMonitor
from driftline.pipeline.core.monitors.ranking import RankingMonitor
from driftline.pipeline.core.monitors.sample import RowSample
from driftline.pipeline.core.monitors.status import InputEvent, MonitorStatus

_SCHEMA = Schema("the monitors")


class Monitors:
    def __init__(self) -> None:
        self._positive = -1
        self._inputs = InputMonitor()
        self._sample = RowSample()
        self._predictions = PredictionMonitor()
        self._ranking = RankingMonitor()
        self._labels = LabelMonitor()

    def observe(self, activity: Activity) -> list[InputEvent]:
        if activity.positive != self._positive:  # Scores now mean something else.
            self._positive = activity.positive
            self._predictions.forget_recent()
            self._ranking.forget_scores()
        self._labels.observe(activity)
        if len(activity.settled):
            self._ranking.observe(activity)
        if not len(features := activity.features):
            return []
        self._predictions.observe(activity)
        self._sample.observe(features.rows, self._inputs.rows)
        return self._inputs.observe(features.rows, features.times)

    def status(self, learner: Learner) -> MonitorStatus:
        inputs, predictions = self._inputs, self._predictions
        recent, overall = self._ranking.rankings()
        return MonitorStatus(
            findings=(
                *self._labels.findings(),
                *self._sample.lost_features(learner),
                *inputs.open_findings(),
            ),
            input_events=dict(inputs.events),
            watched_features=len(inputs.names),
            empty_rows=inputs.empty_rows,
            shifts=(),
            weighted_shift=float("nan"),
            sent=predictions.sent.copy(),
            score_counts=tuple(predictions.score_counts.tolist()),
            score_sum=predictions.score_sum,
            estimate=predictions.estimate(self._positive >= 0),
            measured_time=self._ranking.measured_time,
            recent_ranking=recent,
            overall_ranking=overall,
        )

    @staticmethod
    def compile_kernels() -> None:
        """Compile or load the kernels that a batch of a few rows does not reach."""
        InputMonitor().observe(Rows.from_matrix(np.ones((WINDOW, 1))), np.zeros(WINDOW, np.int64))
        PredictionMonitor().estimate(has_positive=False)

    def state(self) -> Tree:
        """A copy."""
        return _SCHEMA.write(
            {
                "positive": self._positive,
                "inputs": self._inputs.state(),
                "sample": self._sample.state(),
                "predictions": self._predictions.state(),
                "ranking": self._ranking.state(),
                "labels": self._labels.state(),
            }
        )

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        stored = _SCHEMA.read(stored)
        monitors = cls()
        monitors._positive = stored["positive"].integer(least=-1)
        monitors._inputs = InputMonitor.from_state(stored["inputs"])
        monitors._sample = RowSample.from_state(stored["sample"])
        monitors._predictions = PredictionMonitor.from_state(stored["predictions"])
        monitors._ranking = RankingMonitor.from_state(stored["ranking"])
        monitors._labels = LabelMonitor.from_state(stored["labels"])
        return monitors
