"""The rows that a forest is fitted to.

A row that says little gets in only now and then, with a weight that makes up for it. So the window of a stream
with a rare class reaches far back, and an easy stream costs little.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.kalman_adl.trees.features import MISSING, TreeRow
from driftline.models.kalman_adl.trees.forest import Forest, log_chance
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform

# In whole vectors. Powers of two would collide in the processor's cache.
_SIZES = (65_008, 32_496, 16_240, 8_000, 4_000, 2_000)
_RECENT_ROWS, _RECENT_FLOATS, _LONG_TERM_FLOATS = 8_000, 1 << 20, 5 << 19
_ALWAYS_ADMITTED = 0.25  # a miss
_EASY_ADMISSION, _LEAST_ADMISSION = 0.125, 1e-3  # probabilities
_MOST_COMPENSATION = 8.0
_LONGEST_BURST = 256


class Window(NamedTuple):
    """A ring, whose memory grows up to `limit` rows. Each array's last axis is the row."""

    values: Floats32  # [feature, row]
    starts: Floats32  # [class, row]: the scores that the trees correct. A long-term window has none.
    scores: Floats32  # [class, row]: the sum of the present trees
    labels: NDArray[np.uint16]
    weights: Floats32  # 0 once the label has been revised
    ids: Keys
    arrivals: Floats32  # the clock of the saved outputs
    added: Ints  # one number: the next row's place, modulo the limit
    limit: int

    @classmethod
    def empty(cls) -> Self:
        values, starts, scores = np.zeros((3, 0, 0), np.float32)
        by_row = (
            np.zeros(0, np.uint16),
            np.zeros(0, np.float32),
            np.zeros(0, np.uint64),
            np.zeros(0, np.float32),
        )
        return cls(values, starts, scores, *by_row, np.zeros(1, np.int64), _SIZES[0])

    @property
    def rows(self) -> int:
        return min(int(self.added[0]), self.limit)

    def fitted_to(self, forest: Forest) -> "Window":
        """With the forest's features and classes. It may hold fewer of wider rows, and keeps the latest."""
        features, classes = len(forest.sources), len(forest.biases)
        window, limit = self, _limit(features, classes, forest.is_long_term)
        if limit < self.limit:
            count = min(self.rows, limit)
            latest = (self.added[0] - count + np.arange(count)) % self.limit
            window = self._with_each(lambda array: array.take(latest, axis=-1))
            window = window._replace(added=np.array([count]), limit=limit).with_spare(0)
        size, unseen = len(window.labels), -math.log(window.weights.sum(dtype=float) + 2.0)
        if (len(window.values), len(window.scores)) == (features, classes):
            return window
        return window._replace(
            values=grown(window.values, (features, size), MISSING),
            starts=grown(window.starts, (0 if forest.is_long_term else classes, size), unseen),
            scores=grown(window.scores, (classes, size)),
        )

    def with_spare(self, spare: int) -> "Window":
        """Kernels cannot allocate, so this comes before one that may add `spare` rows."""
        needed = min(self.rows + spare, self.limit)
        size = min(size for size in _SIZES if size >= needed)
        if size <= len(self.labels):
            return self
        return self._with_each(lambda array: grown(array, (*array.shape[:-1], size)))

    def _with_each(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "Window":
        """With each array of rows changed so."""
        arrays: dict[str, Any] = {name: change(getattr(self, name)) for name in self._fields[:-2]}
        return self._replace(**arrays)


def _limit(features: int, classes: int, long_term: bool) -> int:
    rows, floats = (_SIZES[0], _LONG_TERM_FLOATS) if long_term else (_RECENT_ROWS, _RECENT_FLOATS)
    most = min(rows, floats // max(features + 2 * classes, 1))
    return next((size for size in _SIZES if size <= most), _SIZES[-1])


@inner_kernel
def admission_weight(forest: Forest, chance: float, prior: float, generator: Keys) -> float:
    """The weight of a row whose label was given this `chance`, and has this `prior`; 0 if it is left out.

    The rarer the other classes are, the fewer rows of a common one are needed to set against them.
    """
    miss, others = (1.0 - chance) / _ALWAYS_ADMITTED, (1.0 - prior) / _ALWAYS_ADMITTED
    admission = miss + others if forest.is_long_term else max(miss, min(2.0 * others, _EASY_ADMISSION))
    admission = min(max(admission, _LEAST_ADMISSION), 1.0)
    return 1.0 / admission if admission == 1.0 or uniform(generator) < admission else 0.0


@inner_kernel
def withdraw(forest: Forest, window: Window, row_id: np.uint64, chance: float, delay: int) -> float:
    """Take out a row whose label is revised, if it is there. Returns a factor for the weight of its new label.

    The old label misled the trees for about half of the `delay`. To the extent that this was the whole of its
    stay in the window, the new one must outweigh it. `chance` is what the new label was given.
    """
    row = window.added[0] % window.limit
    for _ in range(min(window.added[0], window.limit, delay) if row_id else 0):
        row = (row or window.limit) - 1
        if window.ids[row] == row_id and window.weights[row] > 0.0:
            window.weights[row] = 0.0
            break
    if window.added[0] < window.limit and row_id:
        return 1.0
    stay = min(0.5 * delay / max(forest.boosting[0].span, 1.0), 1.0)
    return 1.0 + stay * min(chance / max(1.0 - chance, 1e-6), _MOST_COMPENSATION)


@inner_kernel
def count_burst(window: Window, label: int, arrival: np.float32) -> int:
    """How many of the latest rows, without a break, have this label and were predicted at this `arrival`."""
    count, row = 0, window.added[0] % window.limit
    for _ in range(min(window.added[0], _LONGEST_BURST)):
        row = (row or window.limit) - 1
        if window.labels[row] != label or window.arrivals[row] != arrival:
            break
        count += 1
    return count


@inner_kernel
def add_row(
    forest: Forest,
    window: Window,
    row: TreeRow,
    start: Floats32,
    label: int,
    row_id: np.uint64,
    arrival: np.float32,
    weight: float,
    scores: Floats,
) -> None:
    """After `sum_trees`, which gives the `scores`."""
    place = window.added[0] % window.limit
    for feature in range(len(window.values)):
        window.values[feature, place] = row.values[feature]
    for c in range(len(window.starts)):
        window.starts[c, place] = log_chance(start[c])
    for c in range(len(scores)):
        window.scores[c, place] = scores[c]
    window.labels[place], window.weights[place], window.ids[place] = label, weight, row_id
    window.arrivals[place] = arrival
    window.added[0] += 1
    forest.boosting[0].waiting += 1
