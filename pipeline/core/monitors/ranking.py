"""How well the scores that were sent rank and count the positive label, in bounded memory.

Scores are counted in narrow bins of their log odds. Rows in one bin count as tied.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Activity
from driftline.pipeline.core.monitors.predictions import ratio

_BINS = 2_048
_MAX_LOG_ODDS = 12.0
_RELIABILITY_GROUPS = 10

_BIN_SUMS = ("negatives", "positives", "scores")
_NEGATIVES, _POSITIVES, _SCORES = range(len(_BIN_SUMS))
_SUMS = ("rows", "times", "labelled_positive", "flagged", "true_positives")
_ROWS, _TIMES, _LABELLED, _FLAGGED, _TRUE_POSITIVES = range(len(_SUMS))

# The recent window is the current period and the one before. A period ends once it has both of these.
_CURRENT, _PREVIOUS, _EARLIER = range(3)
_PERIOD_ROWS = 1_000
_PERIOD_POSITIVES = 200
_RECENT_ROWS = 1_000  # as many as the recent accuracy describes


@dataclass(frozen=True)
class Ranking:
    """Figures are worked out when they are first read, which keeps them out of the service's loop."""

    period_bins: Floats  # [period, sum, bin]
    period_sums: Floats

    @cached_property
    def _bins(self) -> Floats:
        """The bins in use, from the highest score down."""
        bins: Floats = self.period_bins.sum(axis=0)[:, ::-1]
        return bins[:, bins[_NEGATIVES] + bins[_POSITIVES] > 0]

    def _sum(self, column: int) -> float:
        return float(self.period_sums[:, column].sum())

    @property
    def rows(self) -> int:
        return int(self._sum(_ROWS))

    @property
    def positives(self) -> int:
        return int(self._sum(_LABELLED))

    @property
    def time(self) -> float:
        """The mean event time of the rows."""
        return ratio(self._sum(_TIMES), self.rows)

    @property
    def precision(self) -> float:
        return ratio(self._sum(_TRUE_POSITIVES), self._sum(_FLAGGED))

    @property
    def recall(self) -> float:
        return ratio(self._sum(_TRUE_POSITIVES), self.positives)

    @property
    def calibration_ratio(self) -> float:
        return ratio(self.period_bins[:, _SCORES].sum(), self.positives)

    @property
    def auc(self) -> float:
        negatives, positives, _ = self._bins
        return ratio(negatives @ (positives.cumsum() - positives / 2), positives.sum() * negatives.sum())

    @property
    def average_precision(self) -> float:
        recalls, precisions = self.precision_recall_curve()
        return float(np.diff(recalls, prepend=0) @ precisions) if len(recalls) else math.nan

    @property
    def calibration_error(self) -> float:
        """The mean gap between score and share of positives, over the groups of `reliability_curve`."""
        rows, scores, shares = self.reliability_curve()
        return ratio((rows * np.abs(scores - shares)).sum(), rows.sum())

    def precision_recall_curve(self) -> tuple[Floats, Floats]:
        """Recalls and precisions, as the threshold falls."""
        negatives, positives, _ = self._bins.cumsum(axis=1)
        if not positives.any():
            return np.empty(0), np.empty(0)
        return positives / positives[-1], positives / (positives + negatives)

    def reliability_curve(self) -> tuple[Floats, Floats, Floats]:
        """Per tenth of the rows, by score: their number, their mean score and their share of positives."""
        negatives, positives, scores = self._bins[:, ::-1]
        rows = negatives + positives
        groups = (_RELIABILITY_GROUPS * (rows.cumsum() - rows / 2) / max(rows.sum(), 1)).astype(np.int64)
        sums = np.array([np.bincount(groups, weights) for weights in (rows, scores, positives)], float)
        rows, scores, positives = sums[:, sums[0] > 0]
        return rows, scores / rows, positives / rows

    def figures(self) -> dict[str, float]:
        names = ("auc", "average_precision", "precision", "recall", "calibration_error")
        return {name: getattr(self, name) for name in names}


class RankingMonitor:
    def __init__(self) -> None:
        self._scored = 0
        self._times = np.zeros(_RECENT_ROWS)  # a ring of the scored rows' event times
        self.forget_scores()

    def forget_scores(self) -> None:
        self._bins = np.zeros((3, len(_BIN_SUMS), _BINS))
        self._sums = np.zeros((3, len(_SUMS)))
        self._rankings: tuple[Ranking, Ranking] | None = None

    @property
    def measured_time(self) -> float:
        return ratio(self._times.sum(), min(self._scored, _RECENT_ROWS))

    def observe(self, activity: Activity) -> None:
        updates, sent, before = activity.updates, activity.updates_sent, self._scored
        rows = (
            updates.labels,
            np.where(updates.is_scored, sent.classes, -1),
            sent.probabilities,
            updates.times,
        )
        self._scored = _record(self._bins, self._sums, self._times, self._scored, *rows, activity.positive)
        if self._scored > before and activity.positive >= 0:
            self._rankings = None

    def rankings(self) -> tuple[Ranking, Ranking]:
        """Over the recent window, and over all rows."""
        if self._rankings is None:
            bins, sums = self._bins.copy(), self._sums.copy()
            self._rankings = Ranking(bins[:_EARLIER], sums[:_EARLIER]), Ranking(bins, sums)
        return self._rankings

    def state(self) -> Tree:
        used = np.flatnonzero(self._bins.any(axis=(0, 1)))
        return {
            "scored": self._scored,
            "recent_times": self._times.copy(),
            "bins": used,
            **{name: self._bins[:, line, used] for line, name in enumerate(_BIN_SUMS)},
            **dict(zip(_SUMS, self._sums.T.copy(), strict=True)),
        }

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        monitor = cls()
        monitor._scored = stored["scored"].integer()
        monitor._times = stored["recent_times"].array(float, _RECENT_ROWS, least=-1e40, most=1e40)
        used = stored["bins"].array(np.int64, None, least=0, most=_BINS - 1)
        for line, name in enumerate(_BIN_SUMS):
            monitor._bins[:, line, used] = stored[name].array(float, 3, len(used), least=0, most=2.0**53)
        for column, name in enumerate(_SUMS):
            least, most = (-1e40, 1e40) if column == _TIMES else (0, 2.0**53)
            monitor._sums[:, column] = stored[name].array(float, 3, least=least, most=most)
        return monitor


@kernel
def _record(
    bins: Floats,
    sums: Floats,
    recent_times: Floats,
    scored: int,
    labels: Ints,
    sent: Ints,
    probabilities: Floats32,
    times: Ints,
    positive: int,
) -> int:
    for row in range(len(labels)):
        if sent[row] < 0:
            continue
        recent_times[scored % _RECENT_ROWS] = times[row]
        scored += 1
        if positive < 0 or probabilities[row, sent[row]] + probabilities[row, positive] == 0:
            continue  # The probabilities that were sent are not known.
        score = min(np.float64(probabilities[row, positive]), 1.0)
        log_odds = min(max(np.log(score / (1 - score)), -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
        place = int((log_odds + _MAX_LOG_ODDS) / (2 * _MAX_LOG_ODDS) * (_BINS - 1))
        is_positive, is_flagged = labels[row] == positive, sent[row] == positive
        bins[_CURRENT, _POSITIVES if is_positive else _NEGATIVES, place] += 1
        bins[_CURRENT, _SCORES, place] += score
        values = (
            1.0,
            float(times[row]),
            1.0 * is_positive,
            1.0 * is_flagged,
            1.0 * (is_positive & is_flagged),
        )
        for column in range(len(values)):
            sums[_CURRENT, column] += values[column]
        if sums[_CURRENT, _ROWS] >= _PERIOD_ROWS and sums[_CURRENT, _LABELLED] >= _PERIOD_POSITIVES:
            _end_period(bins.reshape(3, -1))
            _end_period(sums)
    return scored


@kernel
def _end_period(periods: Floats) -> None:
    for column in range(periods.shape[1]):
        periods[_EARLIER, column] += periods[_PREVIOUS, column]
        periods[_PREVIOUS, column], periods[_CURRENT, column] = periods[_CURRENT, column], 0
