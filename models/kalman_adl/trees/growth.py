"""A step of gradient boosting: every tree fades a little, and a new one replaces the weakest.

`splits` chooses the new tree's shape on a sample of the window. Its leaves then take a share of a Newton step
for every class, on the whole window. That share, the *rate*, rises while larger trees would have predicted
better, and falls otherwise.
"""

import math

import numpy as np
from numpy.typing import NDArray

from driftline.models.kalman_adl.trees.forest import DEPTH, LEAVES, TREES, Boosting, Forest, Window
from driftline.models.kalman_adl.trees.sampling import CURVATURE, SLOPE, GrowthSpace, sample_window
from driftline.models.kalman_adl.trees.splits import choose_splits
from driftline.models.numeric.arrays import Floats32, Keys
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, broadcast, load, maximum, store
from driftline.models.numeric.simd_math import exp

_LEAST_RATE, _MOST_RATE = 0.02, 0.35
_RATE_STEP = 0.05  # of its logarithm, for each standard error of evidence
_KEPT = np.float32(0.993)
_RIDGE = 5.0
_LONGEST_STEP = 8.0
_SHORT_PERIOD, _PERIOD = 64, 256  # in rows added to the window
_FIRST_TREES, _LARGE_GAIN = 24, 25.0


@inner_kernel
def tree_is_due(forest: Forest, window: Window, gain: float) -> bool:
    """Trees are grown more often at first, and while their `gain` to the ensemble is large."""
    eager = forest.boosting[0].grown < _FIRST_TREES or gain > _LARGE_GAIN
    return bool(window.added[0] % (_SHORT_PERIOD if eager else _PERIOD) == 0)


@inner_kernel
def grow_tree(forest: Forest, window: Window, space: GrowthSpace, generator: Keys) -> None:
    boosting, rows = forest.boosting[0], min(window.added[0], len(window.labels))
    leaves_reached, tree = space.leaves_reached[:rows], _fade_all(forest, window.scores)
    if boosting.grown >= TREES:
        _route(forest, tree, window.values, leaves_reached)
        _add_leaves(forest.leaves[tree], -1.0, leaves_reached, window.scores)
    _predict_window(window, rows, space.chances)
    sampled_rows, sampled_features = sample_window(forest.feature_gains, window, rows, space, generator)
    choose_splits(forest, tree, space, sampled_rows, sampled_features, generator)
    _route(forest, tree, window.values, leaves_reached)
    _adapt_rate(boosting)
    forest.strengths[tree] = _fit_leaves(forest.leaves[tree], boosting, window, leaves_reached, space)
    _add_leaves(forest.leaves[tree], 1.0, leaves_reached, window.scores)
    boosting.grown += 1


@inner_kernel
def _fade_all(forest: Forest, scores: Floats32) -> int:
    """Returns the place for a new tree: a free one, or the weakest tree's."""
    weakest = 0
    for tree in range(TREES):
        forest.strengths[tree] *= _KEPT * _KEPT
        if forest.strengths[tree] < forest.strengths[weakest]:
            weakest = tree
        for leaf in range(LEAVES):
            for c in range(len(scores)):
                forest.leaves[tree, leaf, c] *= _KEPT
    for c in range(len(scores)):
        for row in range(scores.shape[1]):
            scores[c, row] *= _KEPT
    grown = forest.boosting[0].grown
    return int(grown if grown < TREES else weakest)


@inner_kernel
def _route(forest: Forest, tree: int, values: Floats32, reached: NDArray[np.uint8]) -> None:
    """Fill `reached` with each row's leaf, a level at a time."""
    features, thresholds = forest.features[tree], forest.thresholds[tree]
    for row in range(len(reached)):
        reached[row] = 0
    for level in range(DEPTH):
        for row in range(len(reached)):
            node = np.uint64((1 << level) - 1 + np.int64(reached[row]))
            reached[row] = 2 * reached[row] + (values[features[node], row] > thresholds[node])


@inner_kernel
def _add_leaves(leaves: Floats32, sign: float, reached: NDArray[np.uint8], scores: Floats32) -> None:
    for c in range(len(scores)):
        for row in range(len(reached)):
            scores[c, row] += np.float32(sign) * leaves[reached[row], c]


@inner_kernel
def _predict_window(window: Window, rows: int, chances: Floats32) -> None:
    """A softmax for a vector of rows at a time."""
    starts, scores = window.starts, window.scores
    for row in range(0, rows, WIDTH):
        top, total = broadcast(-math.inf), broadcast(0.0)
        for c in range(len(scores)):
            top = maximum(top, load(starts, c, row) + load(scores, c, row))
        for c in range(len(scores)):
            odds = exp(load(starts, c, row) + load(scores, c, row) - top)
            store(odds, chances, c, row)
            total += odds
        share = 1.0 / total
        for c in range(len(scores)):
            store(load(chances, c, row) * share, chances, c, row)


@inner_kernel
def _adapt_rate(boosting: Boosting) -> None:
    evidence = min(max(boosting.slope / math.sqrt(boosting.squares + 1e-9), -3.0), 3.0)
    boosting.rate = min(max(boosting.rate * math.exp(_RATE_STEP * evidence), _LEAST_RATE), _MOST_RATE)
    boosting.slope = boosting.squares = 0.0


@inner_kernel
def _fit_leaves(
    leaves: Floats32, boosting: Boosting, window: Window, reached: NDArray[np.uint8], space: GrowthSpace
) -> float:
    """Returns the tree's strength: the mean of its squared values, weighted by curvature."""
    sums, strength = space.leaf_sums, 0.0
    for c in range(len(space.chances)):
        for leaf in range(LEAVES):
            sums[leaf, SLOPE] = sums[leaf, CURVATURE] = 0.0
        for row in range(len(reached)):
            chance, weight = space.chances[c, row], window.weights[row]
            sums[reached[row], SLOPE] += weight * (np.float32(window.labels[row] == c) - chance)
            sums[reached[row], CURVATURE] += weight * chance * (np.float32(1.0) - chance)
        for leaf in range(LEAVES):
            curvature = max(sums[leaf, CURVATURE], 0.0)
            step = min(max(sums[leaf, SLOPE] / (curvature + _RIDGE), -_LONGEST_STEP), _LONGEST_STEP)
            leaves[leaf, c] = 0.5 * boosting.rate * step  # halved, since its rivals step the other way
            strength += leaves[leaf, c] ** 2 * curvature
    return strength / len(reached)
