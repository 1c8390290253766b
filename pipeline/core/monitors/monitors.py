"""All of one task's monitors. They are deterministic, however the stream is cut into batches."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from heapq import nlargest
from itertools import chain
from typing import Generic, Self, TypeVar

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.activity import Activity
from driftline.pipeline.core.join.joiner import Join
from driftline.pipeline.core.monitors.corrected import Corrected, CorrectedMonitor
from driftline.pipeline.core.monitors.inputs.features import SAMPLE_EVERY, WINDOW
from driftline.pipeline.core.monitors.inputs.monitor import Checked, InputMonitor
from driftline.pipeline.core.monitors.inputs.rules import NO_SIZES
from driftline.pipeline.core.monitors.inputs.wrong_values import WrongValues
from driftline.pipeline.core.monitors.labels import LabelMonitor
from driftline.pipeline.core.monitors.predictions import PredictionMonitor
from driftline.pipeline.core.monitors.ranking import Ranking, RankingMonitor
from driftline.pipeline.core.monitors.sample import RowSample
from driftline.pipeline.core.monitors.status import FeatureShift, Finding, MonitorStatus
from driftline.pipeline.core.settings import Entity
from driftline.pipeline.core.status import EntityStatus
from driftline.schemas.messages import FeatureBatch


def _from_schema_1(old: Stored) -> Tree:
    """An open finding gets its wrong values at the end of the next window."""
    inputs = old["inputs"].value
    features = inputs["features"] | {"wrong_sizes": np.full((len(inputs["names"]), 2), NO_SIZES)}
    return {**old.value, "inputs": inputs | {"features": features}}


_SCHEMA = Schema("the monitors", [_from_schema_1])
_SHIFTS_SHOWN = 10
_ROWS_WITHOUT_ENTITY = 1_000
_ROWS_PER_IMPORTANCE = 1 << 17

Value = TypeVar("Value")


class _Cached(Generic[Value]):
    """A value that is worked out again when its key changes."""

    def __init__(self) -> None:
        self._entry: tuple[Hashable, Value] | None = None

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if self._entry is None or self._entry[0] != key:
            self._entry = key, compute()
        return self._entry[1]


class Monitors:
    def __init__(self) -> None:
        self._positive = -1
        self._inputs = InputMonitor()
        self._sample = RowSample()
        self._predictions = PredictionMonitor()
        self._ranking = RankingMonitor()
        self._corrected = CorrectedMonitor()
        self._labels = LabelMonitor()
        # `status` is asked for after every commit, so its costly parts are renewed only now and then.
        self._importances = _Cached[dict[str, float]]()
        self._shifts = _Cached[tuple[tuple[FeatureShift, ...], float]]()
        self._lost_features = _Cached[list[Finding]]()

    def wrong_values(self, entities: Sequence[Entity]) -> tuple[WrongValues, ...]:
        return self._inputs.wrong_values(set(chain(*entities)))

    def check_inputs(self, features: FeatureBatch, entities: Sequence[Entity]) -> Checked:
        """An entity's field is never taken as missing: a long burst on one card looks like a stuck value."""
        if not len(features):
            return Checked(features.rows, [])
        self._sample.observe(features.rows, self._inputs.rows)
        return self._inputs.observe(features.rows, features.times, set(chain(*entities)))

    def observe(self, activity: Activity, has_reports: bool) -> None:
        if activity.positive != self._positive:  # Scores now mean something else.
            self._positive = activity.positive
            self._predictions.forget_recent()
            self._ranking.forget_scores()
            self._corrected = CorrectedMonitor()
        self._labels.observe(activity)
        if len(activity.updates):
            self._ranking.observe(activity)
        if has_reports and activity.positive >= 0:
            self._corrected.observe(activity)
        if len(activity.features) and activity.has_classes:
            self._predictions.observe(activity)

    def feature_keys(self) -> Keys:
        return np.fromiter(self._inputs.names_by_key(), np.uint64)

    def status(self, learner: Learner, join: Join, entities: EntityStatus) -> MonitorStatus:
        inputs, predictions = self._inputs, self._predictions
        recent, overall = self._ranking.rankings()
        model = learner.name, learner.version.bit_length()
        lost = self._lost_features.get(
            (model, (inputs.rows - 1) // SAMPLE_EVERY),
            lambda: self._sample.lost_features(learner, inputs.names_by_key()),
        )
        shifts, weighted_shift = self._shifts.get(
            (model, inputs.rows // WINDOW), lambda: self._weigh_shifts(learner, model)
        )
        return MonitorStatus(
            findings=(
                *self._labels.findings(),
                *(Finding(one.change, None, one.time, one.detail) for one in join.findings()),
                *lost,
                *_missing_entities(entities, inputs.rows),
                *inputs.open_findings(),
            ),
            input_events=dict(inputs.events),
            watched_features=len(inputs.names),
            empty_rows=inputs.empty_rows,
            shifts=shifts,
            weighted_shift=weighted_shift,
            sent=predictions.sent.copy(),
            score_counts=tuple(predictions.score_counts.tolist()),
            score_sum=predictions.score_sum,
            estimate=predictions.estimate(self._positive >= 0),
            measured_time=self._ranking.measured_time,
            recent_ranking=recent,
            overall_ranking=overall,
            corrected=self._corrected.figures(join.reported_since) if join.reports else _uncorrected(recent),
        )

    def _weigh_shifts(self, learner: Learner, model: Hashable) -> tuple[tuple[FeatureShift, ...], float]:
        """The largest weighted shifts, and the sum of all. Without reasons, the features count equally."""
        rows = self._inputs.rows
        if rows < WINDOW:
            return (), 0.0
        importances = self._importances.get(
            (model, rows.bit_length(), rows // _ROWS_PER_IMPORTANCE),
            lambda: self._sample.importances(learner, self._inputs.names_by_key()),
        )
        shifts = self._inputs.shifts()
        importances = importances or {name: 1 / len(shifts) for name in shifts}
        weighted = {name: shifts[name] * share for name, share in importances.items() if name in shifts}
        largest = nlargest(_SHIFTS_SHOWN, weighted, key=lambda name: (weighted[name], importances[name]))
        return tuple(FeatureShift(name, shifts[name], importances[name]) for name in largest), sum(
            weighted.values()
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
                "corrected": self._corrected.state(),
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
        if corrected := stored.get("corrected"):
            monitors._corrected = CorrectedMonitor.from_state(corrected)
        monitors._labels = LabelMonitor.from_state(stored["labels"])
        return monitors


def _uncorrected(ranking: Ranking) -> Corrected:
    """Without a default label a row is scored as soon as its label comes, so there is nothing to correct."""
    return Corrected(ranking.precision, ranking.recall, ranking.calibration_ratio, ranking.positives)


def _missing_entities(entities: EntityStatus, rows: int) -> Iterator[Finding]:
    for name, count in entities.rows_without.items():
        if count >= min(max(rows, 1), _ROWS_WITHOUT_ENTITY):
            detail = (
                f"None of the last {count:,} rows has the entity {name!r}, so they get no history. Its fields must "
                "be features, under the names that `driftline check` shows."
            )
            yield Finding("entity_missing", None, None, detail)
