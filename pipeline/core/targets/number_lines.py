"""Numbers in the float32 lines that waiting rows keep.

A float32 cannot tell 1,700,000,001 from 1,700,000,000, so each number takes two: itself, rounded, and the rest.
"""

import numpy as np

from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.growing import grown

LARGEST = float(np.finfo(np.float32).max)  # scores take a larger number as this, so no square overflows


def to_lines(numbers: Floats) -> Floats32:
    """A line for each row of `numbers`, twice as wide."""
    numbers = numbers.clip(-LARGEST, LARGEST)
    lines = np.empty((len(numbers), 2 * numbers.shape[1]), np.float32)
    lines[:, ::2] = numbers
    lines[:, 1::2] = numbers - lines[:, ::2]
    return lines


def from_lines(lines: Floats32, width: int) -> Floats:
    """The first `width` numbers of each line. Those that a line lacks are 0."""
    lines = grown(lines[:, : 2 * width], (len(lines), 2 * width))
    return lines[:, ::2].astype(np.float64) + lines[:, 1::2]


def as_kept(numbers: Floats) -> Floats:
    """Rounded as a line rounds them, so that a label which equals a quantile still does."""
    return from_lines(to_lines(numbers[:, None]), 1)[:, 0]
