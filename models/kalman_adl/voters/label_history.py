"""Two voters that look only at the labels, which in real streams come in runs and cycles.

One says which classes were common lately. The other says what used to follow the last label seen.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.numeric.arrays import Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inlined

_RECENT_SHARE = 0.05
_SEQUEL_SHARE = 0.02
_FLOOR = 1e-9  # keeps a fading count from becoming a denormal number, which is slow


class History(NamedTuple):
    recent: Floats32  # per class, a fading count
    sequels: Floats32  # [class, the class after it], likewise
    last: Ints  # one number

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, np.float32), np.zeros((0, 0), np.float32), np.zeros(1, np.int64))

    def widened(self, classes: int) -> "History":
        sequels = grown(self.sequels, (classes, classes))
        fresh = np.arange(len(self.recent), classes)
        sequels[fresh, fresh] = _SEQUEL_SHARE  # until more is known, a class is taken to go on
        return History(grown(self.recent, (classes,), _FLOOR), sequels, self.last)


@inlined
def ask_history(history: History, recent: Floats32, sequel: Floats32) -> None:
    _normalise(history.recent, recent)
    _normalise(history.sequels[history.last[0]], sequel)


@inlined
def record_label(history: History, label: int) -> None:
    _count(history.recent, label, _RECENT_SHARE)
    _count(history.sequels[history.last[0]], label, _SEQUEL_SHARE)
    history.last[0] = label


@inlined
def _normalise(counts: Floats32, shares: Floats32) -> None:
    total = 0.0
    for c in range(len(counts)):
        total += counts[c]
    for c in range(len(counts)):
        shares[c] = counts[c] / total


@inlined
def _count(counts: Floats32, label: int, share: float) -> None:
    for c in range(len(counts)):
        counts[c] = max((1.0 - share) * counts[c], _FLOOR)
    counts[label] += share
