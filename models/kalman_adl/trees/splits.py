"""Choosing a tree's splits on a sample.

A node tries one vector of thresholds for each feature, taken from its own rows, and then a finer vector around
the best. So no quantiles need to be kept, and the thresholds gather where the errors are.
"""

import numpy as np
from numpy.typing import NDArray

from driftline.models.kalman_adl.trees.forest import LEAVES, NO_SPLIT, Forest, goes_second
from driftline.models.kalman_adl.trees.sampling import CURVATURE, FIRST_FEATURE, SLOPE, GrowthSpace
from driftline.models.numeric.arrays import Floats32, Keys
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.numeric.simd import WIDTH, broadcast, lane_min, load, maximum, store, where_less

_FEWEST_ROWS = 8  # in a node that is split
_RECENT_GAIN, _LONG_TERM_GAIN = 2.0, 15.0  # that a split must bring
_RIDGE = 5.0
_LANES = np.arange(WIDTH, dtype=np.float32)

Places = NDArray[np.uint16]  # of rows in the sample


@inner_kernel
def choose_splits(
    forest: Forest, tree: int, space: GrowthSpace, rows: int, features: int, generator: Keys
) -> None:
    """The sample has this many rows and features."""
    sample, order, spans = space.sample, space.order, space.spans
    for place in range(rows):
        order[place] = place
    spans[0, 0], spans[0, 1] = 0, rows
    for node in range(LEAVES - 1):
        first, last = np.int64(spans[node, 0]), np.int64(spans[node, 1])
        column, threshold, gain = _best_split(forest, space, order[first:last], features, generator)
        feature, middle = space.features[column - FIRST_FEATURE], first
        for place in range(first, last):
            row = order[place]
            order[place], order[middle] = order[middle], row
            middle += not goes_second(sample[row, column], threshold, forest.reaches[feature])
        forest.features[node, tree], forest.thresholds[node, tree] = feature, threshold
        forest.feature_gains[feature] += gain
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = first, middle
        spans[2 * node + 2, 0], spans[2 * node + 2, 1] = middle, last


@inner_kernel
def _best_split(
    forest: Forest, space: GrowthSpace, rows: Places, features: int, generator: Keys
) -> tuple[int, np.float32, float]:
    """A column of the sample, its threshold and the gain; or NO_SPLIT and no gain."""
    least_gain = _LONG_TERM_GAIN if forest.is_long_term else _RECENT_GAIN
    best, threshold, most = int(np.int64(FIRST_FEATURE)), np.float32(NO_SPLIT), least_gain
    if len(rows) < _FEWEST_ROWS:
        return best, threshold, 0.0
    slope = curvature = np.float32(0.0)
    for row in rows:
        slope, curvature = slope + space.sample[row, SLOPE], curvature + space.sample[row, CURVATURE]
    shift, is_code = uniform(generator), False
    for column in range(FIRST_FEATURE, FIRST_FEATURE + features):
        reach = forest.reaches[space.features[column - FIRST_FEATURE]]
        _take_thresholds(space.sample, rows, column, shift, space.thresholds)
        if reach == 1.0:
            store(load(space.thresholds, 0) - reach, space.thresholds, 0)
        lane = _try_thresholds(space, rows, column, reach, slope, curvature)
        if space.gains[lane] > most:
            is_code = reach == 1.0
            best, threshold, most = column, space.thresholds[lane], float(space.gains[lane])
    if most == least_gain:
        return best, threshold, 0.0
    if is_code:
        return best, threshold, most
    _take_thresholds(space.sample, rows, best, shift, space.thresholds)
    _narrow_thresholds(space.sample, rows, best, threshold, space.thresholds)
    lane = _try_thresholds(space, rows, best, np.float32(np.inf), slope, curvature)
    return best, space.thresholds[lane], most


@inner_kernel
def _take_thresholds(sample: Floats32, rows: Places, column: int, shift: float, thresholds: Floats32) -> None:
    """The values of evenly spaced rows. `shift`, from 0 to 1, says where the first is."""
    for lane in range(WIDTH):
        thresholds[lane] = sample[rows[min(int((lane + shift) * len(rows) / WIDTH), len(rows) - 1)], column]


@inner_kernel
def _narrow_thresholds(
    sample: Floats32, rows: Places, column: int, best: np.float32, thresholds: Floats32
) -> None:
    """Replace the thresholds by even steps from the best one to its neighbours, or to the ends of the range."""
    below = above = best
    for row in rows:
        below, above = min(below, sample[row, column]), max(above, sample[row, column])
    for threshold in thresholds:
        below = threshold if below < threshold < best else below
        above = threshold if best < threshold < above else above
    half = WIDTH // 2
    for step in range(half):
        thresholds[step] = best + (above - best) * np.float32(step / half)
        thresholds[half + step] = best + (below - best) * np.float32((step + 1) / (half + 1))


@inner_kernel
def _try_thresholds(
    space: GrowthSpace, rows: Places, column: int, reach: np.float32, slope: np.float32, curvature: np.float32
) -> int:
    """Fill `space.gains` for `space.thresholds`, and return the best lane. The totals are of all the rows."""
    sample, thresholds = space.sample, load(space.thresholds, 0)
    high_slopes = high_curvatures = odd_slopes = odd_curvatures = broadcast(0.0)
    ends = thresholds + reach
    for row in rows:
        values = broadcast(sample[row, column])
        values = where_less(ends, values, thresholds, values)
        slopes = where_less(thresholds, values, high_slopes + sample[row, SLOPE], high_slopes)
        curvatures = where_less(thresholds, values, high_curvatures + sample[row, CURVATURE], high_curvatures)
        # Two sums take turns, so that neither waits for its last addition.
        high_slopes, high_curvatures, odd_slopes, odd_curvatures = (
            odd_slopes,
            odd_curvatures,
            slopes,
            curvatures,
        )
    high_slopes, high_curvatures = high_slopes + odd_slopes, high_curvatures + odd_curvatures
    low_slopes, low_curvatures = slope - high_slopes, maximum(curvature - high_curvatures, 0.0)
    gains = high_slopes * high_slopes / (high_curvatures + _RIDGE) + low_slopes * low_slopes / (
        low_curvatures + _RIDGE
    )
    store(gains - slope * slope / (curvature + _RIDGE), space.gains, 0)
    return int(lane_min(where_less(gains, -lane_min(0.0 - gains), WIDTH - 1, load(_LANES, 0))))
