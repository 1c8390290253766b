"""From probabilities to the predicted class: the likeliest, or the positive label from a threshold up."""

import math

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats, Ints, Records
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of
from driftline.pipeline.core.status import MAX_COUNT

_BINS, _LARGEST_LOG_ODDS = 2_048, 16.0
_ROWS_AN_UPDATE = 100
_FLAGS_REMEMBERED, _LEAST_ROWS_REMEMBERED = 50, 2_000
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples spread evenly over [0, 1)
_CUTOFF = np.dtype(
    [("rows", "<i8"), ("bin", "<i8"), ("share", "<f8")]
)  # `share` of that bin's rows are flagged


def decide(probabilities: Floats, known: Ints, positive: int = -1, flagged: Flags | None = None) -> Ints:
    """Each row's class, or -1 if none was known. With `flagged`, just those rows get the class `positive`."""
    if not probabilities.shape[1]:
        return np.full(len(known), -1)
    if flagged is not None and positive >= 0:
        probabilities = probabilities.copy()
        # It stays above the classes that were not known yet, in case it was the only one.
        probabilities[np.arange(probabilities.shape[1]) >= known[:, None]] = -2.0
        probabilities[:, positive] = np.where(known > positive, np.where(flagged, 2.0, -1.0), -2.0)
    return np.where(known > 0, probabilities.argmax(axis=1), -1)


class FlagRate:
    """Follows the threshold above which a given share of the recent scores lie, on a histogram of log odds."""

    def __init__(self) -> None:
        self.scorer: tuple[str, str] | None = None  # the model's id and the class whose scores it has counted
        self._counts = np.zeros(_BINS)
        self._cutoff = np.array([(0, _BINS // 2, 1.0)], _CUTOFF)

    def flag(self, scores: Floats, rate: float) -> Flags:
        """Whether each score is flagged, by the scores before it."""
        return _flag(self._counts, self._cutoff, _bins(scores), rate)

    @property
    def threshold(self) -> float:
        cutoff = self._cutoff[0]
        log_odds = ((cutoff["bin"] + 1 - cutoff["share"]) * 2 / _BINS - 1) * _LARGEST_LOG_ODDS
        return 1 / (1 + math.exp(-log_odds))

    def state(self) -> Tree | None:
        if self.scorer is None and not self._counts.any():
            return None
        scorer = self.scorer and list(self.scorer)
        return {"scorer": scorer, "counts": self._counts.copy(), **columns_of(self._cutoff.copy())}

    @classmethod
    def from_state(cls, stored: Stored | None) -> "FlagRate":
        flag_rate = cls()
        if stored is not None:
            if scorer := stored.get("scorer"):
                model_id, label = scorer.texts(2)
                flag_rate.scorer = model_id, label
            flag_rate._counts = stored["counts"].array(np.float64, _BINS, least=0, most=MAX_COUNT)
            flag_rate._cutoff = stored.columns(
                _CUTOFF, 1, rows=(0, MAX_COUNT), bin=(0, _BINS - 1), share=(0, 1)
            )
        return flag_rate


class FixedFlagRate(FlagRate):
    """Flags as a FlagRate of this threshold would, and does not move.

    A sure model puts many scores in the threshold's own bin. Comparing those with it would flag any share of them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.fixed_threshold, self._rows = 0.5, 0

    def flag(self, scores: Floats, rate: float) -> Flags:
        share, cutoff = math.modf(_positions(np.array([self.fixed_threshold]))[0])
        rows, self._rows = self._rows + np.arange(len(scores)), self._rows + len(scores)
        bins = _bins(scores)
        return np.asarray((bins > cutoff) | ((bins == cutoff) & (rows * _GOLDEN_RATIO % 1.0 < 1 - share)))


def _positions(scores: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        log_odds = np.log(scores) - np.log1p(-np.minimum(scores, 1.0))
    return np.asarray((log_odds / _LARGEST_LOG_ODDS + 1) * _BINS / 2)


def _bins(scores: Floats) -> Ints:
    return np.clip(_positions(scores), 0, _BINS - 1).astype(np.int64)


@kernel
def _flag(counts: Floats, cutoffs: Records, bins: Ints, rate: float) -> Flags:
    cutoff, flagged = cutoffs[0], np.empty(len(bins), np.bool_)
    decay = 1 - _ROWS_AN_UPDATE / max(_LEAST_ROWS_REMEMBERED, _FLAGS_REMEMBERED / rate)
    for row in range(len(bins)):
        # Many rows can have the same score, and then only some of them may be flagged.
        wins_tie = cutoff["rows"] * _GOLDEN_RATIO % 1.0 < cutoff["share"]
        flagged[row] = bins[row] > cutoff["bin"] or (bins[row] == cutoff["bin"] and wins_tie)
        counts[bins[row]] += 1
        cutoff["rows"] += 1
        if cutoff["rows"] % _ROWS_AN_UPDATE == 0:
            wanted, position = rate * counts.sum(), _BINS - 1
            while position > 0 and counts[position] < wanted:
                wanted -= counts[position]
                position -= 1
            cutoff["bin"], cutoff["share"] = position, min(1.0, wanted / max(counts[position], 1e-300))
            for position in range(_BINS):
                counts[position] = counts[position] * decay if counts[position] > 1e-12 else 0.0
    return flagged
