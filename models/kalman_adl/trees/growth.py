"""A step of gradient boosting: every tree fades a little, and a new one replaces the weakest.

`splits` chooses the new tree's shape on a sample of the window. Its leaves then take a share of a Newton step
for every class, on the whole window. That share, the *rate*, rises while larger trees would have predicted
better, and falls otherwise. The long-term forest keeps its first rate.
"""

import math

import numpy as np

from driftline.models.kalman_adl.trees.forest import LEAVES, NO_SPLIT, TREES, Boosting, Forest, is_negated
from driftline.models.kalman_adl.trees.sampling import CURVATURE, SLOPE, GrowthSpace, sample_window
from driftline.models.kalman_adl.trees.splits import choose_splits
from driftline.models.kalman_adl.trees.window import Window
from driftline.models.numeric.arrays import Floats32, Keys
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, broadcast, load, maximum, permute, store, where_less
from driftline.models.numeric.simd_math import exp

_LEAST_RATE, _MOST_RATE = 0.02, 0.35
_RATE_STEP = 0.05  # of its logarithm, for each standard error of evidence
_RECENT_KEPT, _LONG_TERM_KEPT = np.float32(0.993), np.float32(0.997)
_RECENT_RIDGE, _LONG_TERM_RIDGE = 5.0, 60.0
_TREES_A_WINDOW, _EAGER_TREES_A_WINDOW = 32, 128  # of the long-term forest
_LONGEST_STEP = 8.0
_SHORT_PERIOD, _PERIOD = 64, 256  # in rows added to the window
_FIRST_TREES = 24


@inner_kernel
def tree_is_due(forest: Forest, window: Window, is_eager: bool) -> bool:
    """Trees are grown more often at first. A long-term one costs in proportion to the window, and so waits longer."""
    boosting = forest.boosting[0]
    period = _SHORT_PERIOD if is_eager or boosting.grown < _FIRST_TREES else _PERIOD
    if forest.is_long_term:
        trees = _EAGER_TREES_A_WINDOW if is_eager else _TREES_A_WINDOW
        period = max(min(period, _PERIOD // 2), min(window.added[0], window.limit) // trees)
    return bool(boosting.waiting >= period and len(forest.biases) > 1 and len(forest.sources) > 0)


@inner_kernel
def grow_tree(forest: Forest, window: Window, space: GrowthSpace, share: float, generator: Keys) -> None:
    """Its splits are chosen on this `share` of a full sample."""
    boosting, rows = forest.boosting[0], min(window.added[0], window.limit)
    tree = _fade_all(forest, window.scores, rows)
    if boosting.grown >= TREES:
        _route(forest, tree, window.values, rows, space)
        _add_leaves(forest.leaves[tree], -1.0, rows, space, window.scores)
    predict_window(forest, window, rows, space.chances)
    if forest.is_long_term:
        _fit_biases(forest, window, rows, space.chances)
        predict_window(forest, window, rows, space.chances)
    sampled_rows, sampled_features = sample_window(forest, window, rows, space, share, generator)
    choose_splits(forest, tree, space, sampled_rows, sampled_features, generator)
    _route(forest, tree, window.values, rows, space)
    _adapt_rate(boosting)
    forest.strengths[tree] = _fit_leaves(forest, tree, window, space.reached[:rows], space)
    _add_leaves(forest.leaves[tree], 1.0, rows, space, window.scores)
    span = 0.0
    for row in range(rows):
        span += window.weights[row]
    boosting.grown, boosting.waiting, boosting.span = boosting.grown + 1, 0, span


@inner_kernel
def _fade_all(forest: Forest, scores: Floats32, rows: int) -> int:
    """Returns the place for a new tree: a free one, or the weakest tree's."""
    weakest, kept = 0, _LONG_TERM_KEPT if forest.is_long_term else _RECENT_KEPT
    for tree in range(TREES):
        forest.strengths[tree] *= kept * kept
        if forest.strengths[tree] < forest.strengths[weakest]:
            weakest = tree
        for leaf in range(LEAVES):
            for c in range(len(scores)):
                forest.leaves[tree, leaf, c] *= kept
    for c in range(len(scores)):
        for row in range(rows):
            scores[c, row] *= kept
    grown = forest.boosting[0].grown
    return int(grown if grown < TREES else weakest)


@inner_kernel
def _route(forest: Forest, tree: int, values: Floats32, rows: int, space: GrowthSpace) -> None:
    """Fill in each row's leaf. Every split tests every row, from the last node up, as that vectorises."""
    ends, lines, block = space.ends, space.lines, space.ends.shape[1]
    for node in range(LEAVES - 2, -1, -1):
        lines[node] = lines[2 * node + 1] if forest.thresholds[node, tree] == np.float32(NO_SPLIT) else node
    for first in range(0, rows, block):
        count = min(block, rows - first)
        for node in range(LEAVES - 2, -1, -1):
            feature, threshold = int(forest.features[node, tree]), forest.thresholds[node, tree]
            last, lows, highs = threshold + forest.reaches[feature], lines[2 * node + 1], lines[2 * node + 2]
            for row in range(0, count if lines[node] == node else 0, WIDTH):
                value, low = load(values, feature, first + row), load(ends, lows, row)
                high = where_less(last, value, low, load(ends, highs, row))
                store(where_less(threshold, value, high, low), ends, node, row)
        for row in range(0, count, WIDTH):
            store(load(ends, lines[0], row), space.reached, first + row)


@inner_kernel
def _add_leaves(leaves: Floats32, sign: float, rows: int, space: GrowthSpace, scores: Floats32) -> None:
    """After `_route`."""
    for c in range(len(scores)):
        for leaf in range(LEAVES):
            space.leaves[leaf] = sign * leaves[leaf, c]
        low, high = load(space.leaves, 0), load(space.leaves, WIDTH)
        for row in range(0, rows, WIDTH):
            leaf = load(space.reached, row)
            added = where_less(leaf, WIDTH, permute(low, leaf), permute(high, leaf))
            store(load(scores, c, row) + added, scores, c, row)


@inner_kernel
def predict_window(forest: Forest, window: Window, latest: int, chances: Floats32) -> None:
    """For at least this many of the latest rows. It is a softmax for a vector of rows at a time."""
    classes, rows = len(window.scores), min(window.added[0], window.limit)
    row = (window.added[0] - 1) % window.limit // WIDTH * WIDTH + WIDTH
    for _ in range(0, min(latest + WIDTH, rows), WIDTH):
        row = (row or window.limit) - WIDTH
        top, total = broadcast(-math.inf), broadcast(0.0)
        for c in range(classes):
            start = broadcast(forest.biases[c]) if forest.is_long_term else load(window.starts, c, row)
            store(start + load(window.scores, c, row), chances, c, row)
            top = maximum(top, load(chances, c, row))
        for c in range(classes):
            odds = exp(load(chances, c, row) - top)
            store(odds, chances, c, row)
            total += odds
        share = 1.0 / total
        for c in range(classes):
            store(load(chances, c, row) * share, chances, c, row)


@inner_kernel
def _fit_biases(forest: Forest, window: Window, rows: int, chances: Floats32) -> None:
    """A step of iterative scaling, towards predicting as many rows of each class as the window has."""
    for c in range(len(forest.biases)):
        observed = expected = np.float32(0.5)
        for row in range(rows):
            observed += window.weights[row] * np.float32(window.labels[row] == c)
            expected += window.weights[row] * chances[c, row]
        forest.biases[c] += math.log(observed / expected)


@inner_kernel
def _adapt_rate(boosting: Boosting) -> None:
    evidence = min(max(boosting.slope / math.sqrt(boosting.squares + 1e-9), -3.0), 3.0)
    boosting.rate = min(max(boosting.rate * math.exp(_RATE_STEP * evidence), _LEAST_RATE), _MOST_RATE)
    boosting.slope = boosting.squares = 0.0


@inner_kernel
def _sum_errors(window: Window, chances: Floats32, c: int, reached: Floats32, sums: Floats32) -> None:
    """Fill in each leaf's slope and curvature for one class."""
    for leaf in range(LEAVES):
        sums[leaf, SLOPE] = sums[leaf, CURVATURE] = 0.0
    for row in range(len(reached)):
        leaf, chance, weight = int(reached[row]), chances[row], window.weights[row]
        sums[leaf, SLOPE] += weight * (np.float32(window.labels[row] == c) - chance)
        sums[leaf, CURVATURE] += weight * chance * (np.float32(1.0) - chance)


@inner_kernel
def _fit_leaves(forest: Forest, tree: int, window: Window, reached: Floats32, space: GrowthSpace) -> float:
    """Returns the tree's strength: the mean of its squared values, weighted by curvature."""
    sums, leaves, strength = space.leaf_sums, forest.leaves[tree], 0.0
    ridge = _LONG_TERM_RIDGE if forest.is_long_term else _RECENT_RIDGE
    for c in range(len(space.chances)):
        if is_negated(c, len(space.chances)):
            for leaf in range(LEAVES):
                sums[leaf, SLOPE] = -sums[leaf, SLOPE]
        else:
            _sum_errors(window, space.chances[c], c, reached, sums)
        for leaf in range(LEAVES):
            curvature = max(sums[leaf, CURVATURE], 0.0)
            step = min(max(sums[leaf, SLOPE] / (curvature + ridge), -_LONGEST_STEP), _LONGEST_STEP)
            leaves[leaf, c] = (
                0.5 * forest.boosting[0].rate * step
            )  # halved, since its rivals step the other way
            strength += leaves[leaf, c] ** 2 * curvature
    return strength / len(reached)
