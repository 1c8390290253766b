"""What the model is saying now, and how good that should be if its probabilities are calibrated.

A prediction with probability p is right p of the time, so summing probabilities gives the confusion matrix
to expect, with no label (NannyML's confidence-based performance estimation).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Activity

SCORE_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 1.0)

# Sums over predictions. All but ROWS and FLAGGED are expected values.
_SUMS = ("rows", "times", "scores", "correct", "flagged", "positives", "true_positives")
_ROWS, _TIMES, _SCORES, _CORRECT, _FLAGGED, _POSITIVES, _TRUE_POSITIVES = range(len(_SUMS))
_BLOCK = 250  # predictions
_BLOCKS = 400
_RECENT_ROWS = 1_000
_RECENT_POSITIVES = 200


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else math.nan


@dataclass(frozen=True, slots=True)
class Estimate:
    """Quality expected of the latest predictions: 1,000 for accuracy, and for the rest enough to hold 200
    positives, up to 100,000. Times are the mean event times of those rows.
    """

    accuracy: float
    time: float
    precision: float
    recall: float
    flag_rate: float
    ranking_time: float
    total_correct: float  # over all predictions


class PredictionMonitor:
    """A row's score is the probability of the positive label, or without one, of the predicted class."""

    def __init__(self) -> None:
        self.sent = np.zeros(0, np.int64)  # per class
        self.score_counts = np.zeros(len(SCORE_BUCKETS), np.int64)
        self._totals = np.zeros(len(_SUMS))
        self._blocks = np.zeros((_BLOCKS, len(_SUMS)))  # a ring

    @property
    def score_sum(self) -> float:
        return float(self._totals[_SCORES])

    def observe(self, activity: Activity) -> None:
        sent = activity.sent
        if (extra := int(sent.classes.max()) + 1 - len(self.sent)) > 0:
            self.sent = np.pad(self.sent, (0, extra))
        sums = self.sent, self.score_counts, self._totals, self._blocks
        _record(*sums, sent.classes, sent.probabilities, activity.features.times, activity.positive)

    def forget_recent(self) -> None:
        self._blocks[:] = 0

    def estimate(self, has_positive: bool) -> Estimate:
        short = _latest(self._blocks, int(self._totals[_ROWS]), 0).tolist()
        long = _latest(self._blocks, int(self._totals[_ROWS]), _RECENT_POSITIVES).tolist()
        if not has_positive:
            long = [0.0] * len(_SUMS)
        return Estimate(
            accuracy=ratio(short[_CORRECT], short[_ROWS]),
            time=ratio(short[_TIMES], short[_ROWS]),
            precision=ratio(long[_TRUE_POSITIVES], long[_FLAGGED]),
            recall=ratio(long[_TRUE_POSITIVES], long[_POSITIVES]),
            flag_rate=ratio(long[_FLAGGED], long[_ROWS]),
            ranking_time=ratio(long[_TIMES], long[_ROWS]),
            total_correct=float(self._totals[_CORRECT]),
        )

    def state(self) -> Tree:
        return {
            "sent": self.sent.copy(),
            "score_counts": self.score_counts.copy(),
            "totals": dict(zip(_SUMS, self._totals.tolist(), strict=True)),
            "blocks": dict(zip(_SUMS, self._blocks.T.copy(), strict=True)),
        }

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        monitor = cls()
        monitor.sent = stored["sent"].array(np.int64, None, least=0, most=2**62)
        monitor.score_counts = stored["score_counts"].array(np.int64, len(SCORE_BUCKETS), least=0, most=2**62)
        for column, name in enumerate(_SUMS):
            least, most = (-1e40, 1e40) if column == _TIMES else (0, 2.0**53)
            monitor._totals[column] = stored["totals"][name].number(least, most)
            monitor._blocks[:, column] = stored["blocks"][name].array(float, _BLOCKS, least=least, most=most)
        return monitor


@kernel
def _record(
    by_class: Ints,
    score_counts: Ints,
    totals: Floats,
    blocks: Floats,
    sent: Ints,
    probabilities: Floats32,
    times: Ints,
    positive: int,
) -> None:
    for row in range(len(sent)):
        if sent[row] < 0:
            continue
        by_class[sent[row]] += 1
        confidence = np.float64(probabilities[row, sent[row]])
        score = confidence if positive < 0 else np.float64(probabilities[row, positive])
        bucket = 0
        while bucket < len(SCORE_BUCKETS) - 1 and score > SCORE_BUCKETS[bucket]:
            bucket += 1
        score_counts[bucket] += 1

        block = int(totals[_ROWS]) // _BLOCK % _BLOCKS
        if int(totals[_ROWS]) % _BLOCK == 0:
            blocks[block] = 0
        flagged, positives = 1.0 * (sent[row] == positive), score * (positive >= 0)
        values = (1.0, float(times[row]), score, confidence, flagged, positives, flagged * positives)
        for column in range(len(values)):
            totals[column] += values[column]
            blocks[block, column] += values[column]


@kernel
def _latest(blocks: Floats, rows: int, positives: int) -> Floats:
    """The sums over the fewest latest blocks that hold enough rows and this many expected positives."""
    sums = np.zeros(blocks.shape[1])
    for back in range(_BLOCKS):
        for column in range(len(sums)):
            sums[column] += blocks[((rows - 1) // _BLOCK - back) % _BLOCKS, column]
        if sums[_ROWS] >= _RECENT_ROWS and sums[_POSITIVES] >= positives:
            break
    return sums
