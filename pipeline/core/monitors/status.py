"""What the monitors report. A figure that has no meaning yet is NaN."""

from collections.abc import Mapping
from dataclasses import dataclass

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.monitors.corrected import Corrected
from driftline.pipeline.core.monitors.predictions import Estimate
from driftline.pipeline.core.monitors.ranking import Ranking

# Findings about the stream as a whole. Those about one feature are named as their `input` events are.
STREAM_FINDINGS = (
    "no_joins",
    "label_conflicts",
    "label_silence",
    "label_flood",
    "state_limit",
    "features_lost",
    "entity_missing",
)


@dataclass(frozen=True, slots=True)
class InputEvent:
    row: int  # the row of the batch at which it was found
    change: str
    feature: str
    detail: str


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that is wrong now."""

    kind: str  # the `change` of an input event, or one of STREAM_FINDINGS
    feature: str | None
    since: int | None  # event time
    detail: str

    def __str__(self) -> str:
        if self.feature is None:
            return self.detail
        return f"The input {self.feature!r} {_VERBS[self.kind]}. {self.detail}"


_VERBS = {
    "missing": "has gone missing",
    "type": "has changed type",
    "stuck": "is stuck",
    "scale": "has changed scale",
    "unseen": "is full of new categories",
}


@dataclass(frozen=True, slots=True)
class FeatureShift:
    feature: str
    shift: float  # from 0 to 1: the recent distribution against the long-run one
    importance: float  # the feature's share of the model's reasons

    @property
    def weighted(self) -> float:
        return self.shift * self.importance


@dataclass(frozen=True, slots=True)
class MonitorStatus:
    findings: tuple[Finding, ...]
    input_events: Mapping[str, int]  # in all, per change
    watched_features: int
    empty_rows: int  # those with no usable feature
    shifts: tuple[FeatureShift, ...]  # the largest few, by weighted shift
    weighted_shift: float  # summed over all features; from 0 to 1

    sent: Ints  # predictions in all, per class of the task, up to the last that was ever predicted
    score_counts: tuple[int, ...]  # per SCORE_BUCKETS; not cumulative
    score_sum: float
    estimate: Estimate

    measured_time: float  # the mean event time of the rows that `TaskStatus.recent` describes
    recent_ranking: Ranking  # both are empty without a positive label
    overall_ranking: Ranking
    corrected: Corrected
