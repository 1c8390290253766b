"""What the trees see of a row: the focus class and its probability, each column's effects, and the inputs.

Inputs are unscaled, so a tree finds a threshold anywhere in a column's range, and keeps it as the scale moves.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.kalman_adl.categories.effects import SUMMARY_WIDTH
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.jit import inner_kernel

LARGEST_VALUE, MISSING = 1e37, -2e37
_FOCUS_CHANCE, _FOCUS_CLASS, _LEADING = range(3)
_PER_COLUMN = 3  # the first numbers of its summary


def first_input_feature(columns: int) -> int:
    return _LEADING + _PER_COLUMN * columns


def new_feature_places(features: int, columns: int, new_columns: int, new_inputs: int) -> list[int]:
    """For each feature to add, the present feature before which it goes. Sizes are those after adding."""
    inputs_start = min(first_input_feature(columns), features)
    for_columns = first_input_feature(new_columns) - inputs_start
    return [inputs_start] * for_columns + [features] * (new_inputs - (features - inputs_start))


class TreeRow(NamedTuple):
    values: Floats32  # per feature
    sorted_keys: Keys  # of the inputs
    features: Ints  # per sorted key

    @classmethod
    def of(cls, columns: int, input_keys: Keys) -> Self:
        first, order = first_input_feature(columns), np.argsort(input_keys)
        return cls(np.zeros(first + len(order), np.float32), input_keys[order], first + order)


@inner_kernel
def gather_features(
    row: TreeRow, keys: Keys, values: Floats, summaries: Floats32, focus: int, chance: np.float32
) -> None:
    """Fill `row.values` from the row's cells and its columns' summaries."""
    known, first = row.sorted_keys, len(row.values) - len(row.sorted_keys)
    row.values[_FOCUS_CHANCE], row.values[_FOCUS_CLASS] = chance, focus
    for column in range((first - _LEADING) // _PER_COLUMN):
        for i in range(_PER_COLUMN):
            row.values[_LEADING + _PER_COLUMN * column + i] = summaries[SUMMARY_WIDTH * column + i]
    for feature in range(first, len(row.values)):
        row.values[feature] = MISSING
    for cell in range(len(keys) if len(known) else 0):
        low, span = 0, len(known)
        while span > 1:  # a binary search without branches
            half = span >> 1
            low, span = low + half * (known[low + half] <= keys[cell]), span - half
        if known[low] == keys[cell] and math.isfinite(values[cell]):
            row.values[row.features[low]] = min(max(values[cell], -LARGEST_VALUE), LARGEST_VALUE)
