"""Boosted trees on the squared error, fitted to the window. They predict the label by themselves.

The trees are *oblivious*: all nodes of a level make the same test. Every so many rows all trees fade a little, and a
new one replaces the weakest. Its tests are chosen on a sample, and its leaves are fitted to the whole window.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.regressor.heads import LARGEST_SUM
from driftline.models.regressor.window import AMOUNT, COUNT, SCORE, Window
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

TREES, DEPTH = 80, 5
LEAVES = 1 << DEPTH
GROWN, WAITING = range(2)  # trees so far, and rows that have entered the window since the last
_SAMPLE_ROWS, _SAMPLE_INPUTS, _BINS = 2_048, 10, 16
_FIRST_ROWS, _SHORT_PERIOD, _IDLE_FACTOR = 100, 32, 4
_RATE, _RIDGE, _KEPT, _GAIN_KEPT = 0.25, 20.0, np.float32(0.999), 0.98

Bytes = NDArray[np.uint8]


class Forest(NamedTuple):
    inputs: NDArray[np.uint16]  # [tree, level]
    thresholds: Floats32  # [tree, level]
    leaves: Floats32  # [tree, leaf]
    strengths: Floats  # per tree, the mean of its squared values
    gains: Floats  # per input, what its tests gained, summed with a decay
    counts: Ints  # indexed by GROWN and WAITING

    @classmethod
    def empty(cls) -> Self:
        tests = np.zeros((TREES, DEPTH), np.uint16), np.zeros((TREES, DEPTH), np.float32)
        return cls(
            *tests, np.zeros((TREES, LEAVES), np.float32), np.zeros(TREES), np.zeros(0), np.zeros(2, np.int64)
        )

    def widened(self, inputs: int) -> "Forest":
        return self._replace(gains=grown(self.gains, (inputs,)))

    def state(self) -> Tree:
        return self._asdict()

    def restore(self, stored: Stored) -> None:
        """Fill a forest of the right width."""
        limits = {
            "inputs": (0, max(len(self.gains) - 1, 0)),
            "leaves": (-LARGEST_SUM, LARGEST_SUM),
            "counts": (0, 2**62 if len(self.gains) else 0),
            "thresholds": (None, None),
        }
        for name, array in self._asdict().items():
            least, most = limits.get(name, (0, 1e100))
            array[:] = stored[name].array(array.dtype, *array.shape, least=least, most=most)


class GrowthSpace(NamedTuple):
    """Scratch arrays for growing a tree."""

    reached: Bytes  # per row of the window, its leaf
    chosen: Ints  # the inputs of the sample
    draws: Floats  # per input
    thresholds: Floats32  # [input of the sample, bin]: its upper end
    bins: Bytes  # [input of the sample, row of the sample]
    errors: Floats32  # per row of the sample
    sums: Floats32  # [node and bin, error or count]
    gains: Floats32  # per bin

    @classmethod
    def of(cls, window: Window) -> Self:
        inputs, rows = window.values.shape
        chosen = min(inputs, _SAMPLE_INPUTS)
        shapes = (chosen, _BINS), _SAMPLE_ROWS, (LEAVES // 2 * _BINS, 2), _BINS
        thresholds, errors, sums, gains = (np.zeros(shape, np.float32) for shape in shapes)
        reached, bins = np.zeros(rows, np.uint8), np.zeros((chosen, _SAMPLE_ROWS), np.uint8)
        return cls(
            reached, np.zeros(chosen, np.int64), np.zeros(inputs), thresholds, bins, errors, sums, gains
        )


@inner_kernel
def ask_trees(forest: Forest, values: Floats32) -> float:
    total = np.float32(0.0)
    for tree in range(min(forest.counts[GROWN], TREES)):
        leaf = np.uint64(0)
        for level in range(DEPTH):
            leaf = (
                leaf + leaf + np.uint64(values[forest.inputs[tree, level]] > forest.thresholds[tree, level])
            )
        total += forest.leaves[tree, leaf]
    return float(total)


@inner_kernel
def tree_is_due(forest: Forest, rows: int, pays: bool) -> bool:
    """Trees are grown more often while the window is small, and while they pay."""
    period = max(rows // 64, _SHORT_PERIOD) * (1 if pays else _IDLE_FACTOR)
    return bool(rows >= _FIRST_ROWS and forest.counts[WAITING] >= period)


@inner_kernel
def grow_tree(forest: Forest, window: Window, space: GrowthSpace, variety: float, generator: Keys) -> None:
    rows, tree, ridge = window.used[0], int(np.int64(0)), np.float32(_RIDGE / variety)
    amounts, counts, scores = window.facts[AMOUNT], window.facts[COUNT], window.facts[SCORE]
    for other in range(TREES):
        forest.strengths[other] *= _KEPT * _KEPT
        tree = other if forest.strengths[other] < forest.strengths[tree] else tree
        for leaf in range(LEAVES):
            forest.leaves[other, leaf] *= _KEPT
    tree = tree if forest.counts[GROWN] >= TREES else int(forest.counts[GROWN])
    leaves, reached, sums = forest.leaves[tree], space.reached[:rows], space.sums
    _route(forest, tree, window.values, reached)
    for row in range(rows):
        scores[row] = _KEPT * scores[row] - leaves[reached[row]]
    _choose_inputs(forest.gains, space, generator)
    _choose_tests(forest, tree, window, space, ridge, generator)
    _route(forest, tree, window.values, reached)
    for leaf in range(LEAVES):
        sums[leaf, 0] = sums[leaf, 1] = 0.0
    for row in range(rows):
        sums[reached[row], 0] += amounts[row] - counts[row] * scores[row]
        sums[reached[row], 1] += counts[row]
    forest.strengths[tree] = 0.0
    for leaf in range(LEAVES):
        leaves[leaf] = _RATE * sums[leaf, 0] / (sums[leaf, 1] + ridge)
        forest.strengths[tree] += float(leaves[leaf]) ** 2 * sums[leaf, 1] / rows
    for row in range(rows):
        scores[row] += leaves[reached[row]]
    forest.counts[GROWN], forest.counts[WAITING] = forest.counts[GROWN] + 1, 0


@inner_kernel
def tested_input(forest: Forest, tree: int, generator: Keys) -> int:
    return int(np.int64(forest.inputs[tree, int(DEPTH * uniform(generator))]))


@inner_kernel
def _route(forest: Forest, tree: int, values: Floats32, reached: Bytes) -> None:
    for row in range(len(reached)):
        reached[row] = 0
    for level in range(DEPTH):
        column, threshold = values[forest.inputs[tree, level]], forest.thresholds[tree, level]
        for row in range(len(reached)):
            reached[row] += reached[row] + np.uint8(column[row] > threshold)


@inner_kernel
def _choose_inputs(gains: Floats, space: GrowthSpace, generator: Keys) -> None:
    """At random, half by their gains and half evenly."""
    total = 1e-60
    for gain in gains:
        total += gain
    for i in range(len(gains)):
        space.draws[i] = -math.log(1.0 - uniform(generator)) / (gains[i] / total + 1.0 / len(gains))
        gains[i] *= _GAIN_KEPT
    for place in range(len(space.chosen)):
        best = 0
        for i in range(len(gains)):
            best = i if space.draws[i] < space.draws[best] else best
        space.chosen[place], space.draws[best] = best, math.inf


@inner_kernel
def _fill_bins(values: Floats32, thresholds: Floats32, bins: Bytes, generator: Keys) -> None:
    """The thresholds are the values of random rows, so no quantiles need to be kept."""
    for row in range(len(values)):
        bins[row] = 0
    for count in range(_BINS - 1):
        threshold, place = values[int(len(values) * uniform(generator))], count
        while place > 0 and thresholds[place - 1] > threshold:
            thresholds[place] = thresholds[place - 1]
            place -= 1
        thresholds[place] = threshold
        for row in range(len(values)):
            bins[row] += np.uint8(values[row] > threshold)


@inner_kernel
def _choose_tests(
    forest: Forest, tree: int, window: Window, space: GrowthSpace, ridge: np.float32, generator: Keys
) -> None:
    rows = min(window.used[0], _SAMPLE_ROWS)
    first = int((window.used[0] - rows + 1) * uniform(generator))
    counts, nodes, sums = window.facts[COUNT][first : first + rows], space.reached[:rows], space.sums
    for row in range(rows):
        space.errors[row] = window.facts[AMOUNT, first + row] - counts[row] * window.facts[SCORE, first + row]
        nodes[row] = 0
    for place in range(len(space.chosen)):
        values = window.values[space.chosen[place]][first : first + rows]
        _fill_bins(values, space.thresholds[place], space.bins[place], generator)
    before = 0.0
    for level in range(DEPTH):
        best, best_bin, most = 0, 0, -1.0
        for place in range(len(space.chosen)):
            bins = space.bins[place]
            for cell in range(_BINS << level):
                sums[cell, 0] = sums[cell, 1] = 0.0
            for row in range(rows):
                at = np.uint64(nodes[row]) * np.uint64(_BINS) + np.uint64(bins[row])
                sums[at, 0] += space.errors[row]
                sums[at, 1] += counts[row]
            _sum_gains(sums[: _BINS << level], ridge, space.gains)
            for last in range(_BINS - 1):
                if space.gains[last] > most:
                    best, best_bin, most = place, last, float(space.gains[last])
        forest.inputs[tree, level], forest.thresholds[tree, level] = (
            space.chosen[best],
            space.thresholds[best, best_bin],
        )
        forest.gains[space.chosen[best]] += min(max(most - before, 0.0), 1e60)
        before, bins = most, space.bins[best]
        for row in range(rows):
            nodes[row] += nodes[row] + np.uint8(bins[row] > best_bin)


@inner_kernel
def _sum_gains(sums: Floats32, ridge: np.float32, gains: Floats32) -> None:
    """For each bin, the squared error that is saved if every node parts after it."""
    for last in range(_BINS):
        gains[last] = 0.0
    for first in range(0, len(sums), _BINS):
        for cell in range(first + 1, first + _BINS):
            sums[cell, 0] += sums[cell - 1, 0]
            sums[cell, 1] += sums[cell - 1, 1]
        error, count = sums[first + _BINS - 1, 0], sums[first + _BINS - 1, 1]
        for last in range(_BINS):
            low, lows = sums[first + last, 0], sums[first + last, 1]
            gains[last] += low * low / (lows + ridge) + (error - low) * (error - low) / (count - lows + ridge)
