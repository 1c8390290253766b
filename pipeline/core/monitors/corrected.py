"""Precision, recall and calibration of the latest rows, from the reports so far, corrected for those still to come.

If a fifth of the reports come within a row's age, the row counts as a fifth of a row against the reports that
have come. Rows are summed in blocks, which are merged as they age.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Activity
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.core.monitors.predictions import ratio

_SUMS = ("rows", "flagged", "scores", "positives", "true_positives")
_ROWS, _FLAGGED, _SCORES, _POSITIVES, _TRUE_POSITIVES = range(len(_SUMS))
_SCORE_UNIT = 1 << 22  # whole numbers add up alike however the rows are batched
_BLOCK_ROWS = 32
_BLOCKS_PER_DOUBLING = 16
_RECENT_POSITIVES = 200
_NEVER = 1 << 53  # a row number


@dataclass(frozen=True, slots=True)
class Corrected:
    precision: float = math.nan
    recall: float = math.nan
    calibration_ratio: float = math.nan  # the positives that the scores predict, over the true ones
    positives: int = 0  # the reports behind these figures
    time: float = math.nan  # the mean of their rows' times


class CorrectedMonitor:
    def __init__(self) -> None:
        self._firsts = np.zeros(0, np.int64)  # each block's first row number, in _BLOCK_ROWS
        self._arrivals = np.zeros((0, 2), np.int64)  # its earliest and latest
        self._sums = np.zeros((0, len(_SUMS)), np.int64)
        self._since = _NEVER  # the number of the first row counted

    def observe(self, activity: Activity) -> None:
        sent, positive, updates = activity.sent, activity.positive, activity.updates
        is_counted = (activity.arrivals > MIN_STREAM_TIME) & (activity.features.times > activity.known_until)
        if len(rows := np.flatnonzero(is_counted & (sent.classes >= 0))):
            scores = (sent.probabilities[rows, positive] * _SCORE_UNIT).astype(np.int64)
            self._add_rows(
                rows + activity.first_number, activity.arrivals[rows], sent.classes[rows] == positive, scores
            )
        gains = (updates.labels == positive).astype(np.int64) - (updates.previous == positive)
        was_counted = (updates.numbers >= self._since) & (updates.times > activity.known_until)
        classes = activity.updates_sent.classes
        if len(reports := np.flatnonzero((gains != 0) & was_counted & (classes >= 0))):
            blocks = np.searchsorted(self._firsts, updates.numbers[reports] // _BLOCK_ROWS, side="right") - 1
            np.add.at(self._sums[:, _POSITIVES], blocks, gains[reports])
            np.add.at(self._sums[:, _TRUE_POSITIVES], blocks, gains[reports] * (classes[reports] == positive))

    def figures(self, reported_since: Callable[[Floats], Floats]) -> Corrected:
        """`reported_since` gives the share of the reports that have come for rows that arrived at some times."""
        positives = self._sums[::-1, _POSITIVES].cumsum()
        first = max(len(positives) - 1 - int(np.count_nonzero(positives < _RECENT_POSITIVES)), 0)
        sums, times = self._sums[first:], self._arrivals[first:].mean(axis=1)
        shares, (found, true) = reported_since(times), sums[:, _POSITIVES:].sum(axis=0).tolist()
        rows, flagged, scores = (shares @ sums[:, :_POSITIVES]).tolist()
        return Corrected(
            precision=float(np.minimum(ratio(true, flagged), 1.0)),
            recall=ratio(true, found),
            calibration_ratio=ratio(scores / _SCORE_UNIT, found),
            positives=found,
            time=ratio((shares * sums[:, _ROWS]) @ times, rows),
        )

    def _add_rows(self, numbers: Ints, arrivals: Ints, flagged: Flags, scores: Ints) -> None:
        self._since = min(self._since, int(numbers[0]))
        sums = np.zeros((len(numbers), len(_SUMS)), np.int64)
        sums[:, _ROWS], sums[:, _FLAGGED], sums[:, _SCORES] = 1, flagged, scores
        firsts = np.append(self._firsts, numbers // _BLOCK_ROWS)
        # A block's bounds follow from the newest row's number alone, and so not from the batches.
        newest, moved = firsts[-1], True
        while moved:
            _, doublings = np.frexp((newest - firsts) // (2 * _BLOCKS_PER_DOUBLING))
            rounded = firsts >> doublings << doublings
            firsts, moved = rounded, bool((rounded != firsts).any())
        starts = np.flatnonzero(np.diff(firsts, prepend=-1))
        earliest, latest = (np.append(self._arrivals[:, end], arrivals) for end in range(2))
        self._firsts, self._sums = firsts[starts], np.add.reduceat(np.concatenate([self._sums, sums]), starts)
        self._arrivals = np.column_stack(
            [np.minimum.reduceat(earliest, starts), np.maximum.reduceat(latest, starts)]
        )

    def state(self) -> Tree:
        sums = dict(zip(_SUMS, self._sums.T.copy(), strict=True))
        return {
            "firsts": self._firsts.copy(),
            "arrivals": self._arrivals.copy(),
            "since": self._since,
            **sums,
        }

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        monitor = cls()
        monitor._firsts = stored["firsts"].array(np.int64, None, least=0, most=_NEVER)
        count, monitor._since = len(monitor._firsts), stored["since"].integer(most=_NEVER)
        stored.require(count > 0 or monitor._since == _NEVER, "must have a block for its rows")
        monitor._arrivals = stored["arrivals"].array(
            np.int64, count, 2, least=MIN_STREAM_TIME, most=MAX_STREAM_TIME
        )
        monitor._sums = np.column_stack([stored[name].array(np.int64, count) for name in _SUMS])
        return monitor
