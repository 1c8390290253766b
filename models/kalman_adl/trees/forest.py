"""Regression trees that correct the steady layer's scores, and the recent rows that they are fitted to.

Each tree is complete: node n has the children 2n + 1 and 2n + 2, and the second takes the values above its
threshold.

The *window* holds recent rows. One that was predicted well gets in only now and then, with a weight that makes
up for it. So the window of a stream with a rare class reaches far back, and an easy stream costs little.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.base.segment import softmax
from driftline.models.kalman_adl.trees.features import MISSING
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform

TREES, DEPTH = 64, 5
LEAVES = 1 << DEPTH
NO_SPLIT = 2e37  # a threshold above every value

_FIRST_RATE = 0.15
_WINDOW_SIZES = (
    8_000,
    4_000,
    2_000,
)  # in whole vectors. Powers of two would collide in the processor's cache.
_WINDOW_FLOATS = 1 << 20
_LEAST_CHANCE = 1e-6
_ALWAYS_ADMITTED, _LEAST_ADMISSION = 0.25, 0.125  # a miss, and a probability

Boosting = Any  # one record of BOOSTING
BOOSTING = np.dtype(
    [
        ("grown", "<i8"),  # trees so far
        ("rate", "<f8"),  # the share of a Newton step that a new tree takes
        ("slope", "<f8"),  # of the log likelihood by the scale of the trees, summed since the last tree
        ("squares", "<f8"),  # of that slope, likewise
    ]
)


class Forest(NamedTuple):
    boosting: Records  # one BOOSTING
    features: NDArray[np.uint16]  # [tree, node]
    thresholds: Floats32  # [tree, node]
    leaves: Floats32  # [tree, leaf, class]
    strengths: Floats  # per tree, the loss that it accounts for
    feature_gains: Floats  # per feature, what its splits gained, summed with a decay

    @classmethod
    def empty(cls) -> Self:
        boosting, nodes = np.zeros(1, BOOSTING), (TREES, LEAVES - 1)
        boosting["rate"] = _FIRST_RATE
        thresholds, leaves = np.full(nodes, NO_SPLIT, np.float32), np.zeros((TREES, LEAVES, 0), np.float32)
        return cls(boosting, np.zeros(nodes, np.uint16), thresholds, leaves, np.zeros(TREES), np.zeros(0))

    def widened(self, places: list[int], classes: int) -> "Forest":
        """With a new feature before each of these present ones, or at the end."""
        shifts = np.searchsorted(places, self.features, side="right") * (self.thresholds < NO_SPLIT)
        return self._replace(
            features=(self.features + shifts).astype(np.uint16),
            leaves=grown(self.leaves, (TREES, LEAVES, classes)),
            feature_gains=np.insert(self.feature_gains, places, 0.0),
        )


class Window(NamedTuple):
    """A ring. Each array's last axis is the row."""

    values: Floats32  # [feature, row]
    starts: Floats32  # [class, row]: the steady layer's scores, from when the row was predicted
    scores: Floats32  # [class, row]: the sum of the present trees
    labels: NDArray[np.uint16]
    weights: Floats32
    added: Ints  # one number: the next row's place, modulo the size

    @classmethod
    def empty(cls) -> Self:
        size = window_size(0, 0)
        values, starts, scores = np.zeros((3, 0, size), np.float32)
        labels, weights = np.zeros(size, np.uint16), np.zeros(size, np.float32)
        return cls(values, starts, scores, labels, weights, np.zeros(1, np.int64))

    def widened(self, places: list[int], classes: int) -> "Window":
        """As for `Forest`. A window of wider rows may hold fewer of them, and keeps the latest."""
        window, size = self, window_size(len(self.values) + len(places), classes)
        if size < len(self.labels):
            count = min(self.added[0], size)
            latest = (self.added[0] - count + np.arange(size)) % len(self.labels)
            values, starts, scores = (array.take(latest, axis=1) for array in self[:3])
            window = Window(
                values, starts, scores, self.labels[latest], self.weights[latest], np.array([count])
            )
        return window._replace(
            values=np.insert(window.values, places, MISSING, axis=0) if places else window.values,
            starts=grown(window.starts, (classes, size), math.log(_LEAST_CHANCE)),
            scores=grown(window.scores, (classes, size)),
        )


def window_size(features: int, classes: int) -> int:
    fitting = (size for size in _WINDOW_SIZES if size * (features + 2 * classes) <= _WINDOW_FLOATS)
    return next(fitting, _WINDOW_SIZES[-1])


@inner_kernel
def ask_trees(forest: Forest, values: Floats32, start: Floats32, output: Floats) -> None:
    """`start` is the steady layer's probabilities."""
    _sum_trees(forest, values, output)
    for c in range(len(output)):
        output[c] += _log(start[c])
    softmax(output, len(output))


@inner_kernel
def record_outcome(boosting: Boosting, start: Floats32, said: Floats32, label: int, weight: float) -> None:
    """Note whether trees of a larger scale would have predicted this row better."""
    slope = 0.0
    for c in range(len(said)):
        slope += ((c == label) - said[c]) * math.log(
            (said[c] + np.float32(1e-7)) / (start[c] + np.float32(1e-7))
        )
    boosting.slope += weight * slope
    boosting.squares += slope * slope


@inner_kernel
def admission_weight(miss: float, generator: Keys) -> float:
    """The weight of a row whose label was given the probability 1 − `miss`; 0 if it is left out."""
    chance = min(max(miss / _ALWAYS_ADMITTED, _LEAST_ADMISSION), 1.0)
    return 1.0 / chance if chance == 1.0 or uniform(generator) < chance else 0.0


@inner_kernel
def add_row(
    forest: Forest, window: Window, values: Floats32, start: Floats32, label: int, weight: float, work: Floats
) -> None:
    row = window.added[0] % len(window.labels)
    _sum_trees(forest, values, work)
    for feature in range(len(values)):
        window.values[feature, row] = values[feature]
    for c in range(len(work)):
        window.starts[c, row], window.scores[c, row] = _log(start[c]), work[c]
    window.labels[row], window.weights[row] = label, weight
    window.added[0] += 1


@inner_kernel
def _log(chance: np.float32) -> float:
    return math.log(max(chance, np.float32(_LEAST_CHANCE)))


@inner_kernel
def _sum_trees(forest: Forest, values: Floats32, scores: Floats) -> None:
    for c in range(len(scores)):
        scores[c] = 0.0
    for tree in range(min(forest.boosting[0].grown, TREES)):
        node = 0
        for _ in range(DEPTH):
            node = 2 * node + 1 + (values[forest.features[tree, node]] > forest.thresholds[tree, node])
        for c in range(len(scores)):
            scores[c] += forest.leaves[tree, node - (LEAVES - 1), c]
