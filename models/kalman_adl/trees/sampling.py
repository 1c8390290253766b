"""The sample of the window on which a tree's splits are chosen.

It favours the rows with large errors, and the features whose splits have gained. Its target is one number a
row: the error on a random division of the classes in two. So its cost does not grow with their number.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.kalman_adl.trees.forest import LEAVES, Forest
from driftline.models.kalman_adl.trees.window import Window
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.growing import aligned_zeros
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.numeric.simd import WIDTH

SLOPE, CURVATURE, FIRST_FEATURE = range(3)  # the columns of the sample
_RECENT_ROWS, _LONG_TERM_ROWS, _FEATURES = 1_500, 3_000, 16
_LONG_TERM_SHARE, _FEWEST_FEATURES = 0.3, 4
_RECENT_POWER, _LONG_TERM_POWER = 0.5, 0.25  # of a feature's gain, in its odds of being drawn
_BLOCK = 8 * WIDTH
_LEAST_IMPORTANCE = np.float32(0.01)
_GAIN_DECAY = 0.98


class GrowthSpace(NamedTuple):
    """Scratch arrays for growing a tree."""

    reached: Floats32  # per row of the window, its leaf
    ends: Floats32  # [node or leaf, row of a block]: the leaf that the row would reach from there
    lines: Ints  # per node or leaf, its line of `ends`; a node without a split has its first child's
    leaves: Floats32  # of one tree, for one class
    chances: Floats32  # [class, row]
    importances: Floats32  # per row
    odds: Floats  # per feature, of being sampled
    signs: Floats32  # per class, its side of the division
    features: NDArray[np.uint16]  # those sampled
    sample: Floats32  # [sampled row, column]
    order: NDArray[np.uint16]  # the sampled rows
    spans: NDArray[np.uint16]  # [node, where its rows start and end in `order`]
    thresholds: Floats32  # one vector, like the next
    gains: Floats32
    leaf_sums: Floats32  # [leaf, SLOPE and CURVATURE]

    @classmethod
    def of(cls, forest: Forest, window: Window) -> Self:
        classes, rows = window.scores.shape
        sampled = _LONG_TERM_ROWS if forest.is_long_term else _RECENT_ROWS
        ends = aligned_zeros((2 * LEAVES - 1, _BLOCK), np.float32)
        ends[:] = np.arange(1 - LEAVES, LEAVES)[:, None]
        return cls(
            reached=aligned_zeros((rows,), np.float32),
            ends=ends,
            lines=np.arange(len(ends)),
            leaves=np.empty(LEAVES, np.float32),
            chances=aligned_zeros((classes, rows), np.float32),
            importances=np.empty(rows, np.float32),
            odds=np.empty(len(window.values)),
            signs=np.empty(classes, np.float32),
            features=np.empty(_FEATURES, np.uint16),
            sample=np.empty((sampled, FIRST_FEATURE + _FEATURES), np.float32),
            order=np.empty(sampled + 1, np.uint16),
            spans=np.empty((2 * LEAVES, 2), np.uint16),
            thresholds=np.empty(WIDTH, np.float32),
            gains=np.empty(WIDTH, np.float32),
            leaf_sums=np.empty((LEAVES, 2), np.float32),
        )


@inner_kernel
def sample_window(
    forest: Forest, window: Window, rows: int, space: GrowthSpace, share: float, generator: Keys
) -> tuple[int, int]:
    """Fill a `share` of the sample, given the window's `space.chances`. Returns how many rows and features it has."""
    features = _draw_features(forest, space.odds, space.features, generator)
    count, spacing = _draw_rows(window, rows, space, share, generator)
    sample, signs = space.sample, space.signs
    pivot = space.order[int(count * uniform(generator))]
    _divide_classes(space.chances[:, pivot], int(np.int64(window.labels[pivot])), signs, generator)
    for place in range(count):
        row, mean = space.order[place], 0.0
        for c in range(len(signs)):
            mean += signs[c] * space.chances[c, row]
        weight = window.weights[row] * max(spacing / space.importances[row], 1.0)
        sample[place, SLOPE] = 0.5 * weight * (signs[window.labels[row]] - mean)
        sample[place, CURVATURE] = 0.25 * weight * max(1.0 - mean * mean, 1e-6)
    for feature in range(features):
        for place in range(count):
            sample[place, FIRST_FEATURE + feature] = window.values[
                space.features[feature], space.order[place]
            ]
    return count, features


@inner_kernel
def _draw_features(forest: Forest, odds: Floats, features: NDArray[np.uint16], generator: Keys) -> int:
    """Without replacement. Returns how many.

    A long-term tree gets only a share of them, so that the trees differ and their errors average out.
    """
    gains = forest.feature_gains
    share, power = (_LONG_TERM_SHARE, _LONG_TERM_POWER) if forest.is_long_term else (1.0, _RECENT_POWER)
    mean = total = 0.0
    for feature in range(len(gains)):
        gains[feature] = _GAIN_DECAY * gains[feature] + 1e-9
        mean += gains[feature] / len(gains)
    for feature in range(len(gains)):
        odds[feature] = (gains[feature] / mean + 0.1) ** power
        total += odds[feature]
    count = min(len(gains), max(math.ceil(share * len(gains)), _FEWEST_FEATURES), _FEATURES)
    for place in range(count):
        left, chosen = max(total, 0.0) * uniform(generator), 0
        for feature in range(len(gains)):
            if odds[feature] > 0.0 and left >= 0.0:
                chosen, left = feature, left - odds[feature]
        features[place] = chosen
        total, odds[chosen] = total - odds[chosen], 0.0
    return count


@inner_kernel
def _draw_rows(
    window: Window, rows: int, space: GrowthSpace, share: float, generator: Keys
) -> tuple[int, float]:
    """Systematic sampling into `space.order`. Returns how many, and the importance that is sure to be drawn."""
    total = 1e-30
    for row in range(rows):
        miss = max(np.float32(1.0) - space.chances[window.labels[row], row], np.float32(0.0))
        space.importances[row] = window.weights[row] * (miss + _LEAST_IMPORTANCE)
        total += space.importances[row]
    spacing = total / (share * len(space.sample))
    drawn, scale = uniform(generator), 1.0 / spacing
    for row in range(rows):
        space.order[min(int(drawn), len(space.sample))] = row  # the last row to be put in a place keeps it
        drawn += min(scale * space.importances[row], 1.0)
    return min(int(drawn), len(space.sample)), spacing


@inner_kernel
def _divide_classes(chances: Floats32, label: int, signs: Floats32, generator: Keys) -> None:
    """At random, but with one row's label and its likeliest rival on opposite sides."""
    rival = label
    for c in range(len(signs)):
        signs[c] = 1.0 if uniform(generator) < 0.5 else -1.0
        if c != label and (rival == label or chances[c] > chances[rival]):
            rival = c
    signs[rival], signs[label] = -1.0, 1.0
