"""Whether two layers say the same, by the maximal information compression index (ADL's equation 4.13)."""

import math

from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.jit import kernel

_STILL = 1e-12  # the variance of an output that does not move


@kernel
def mici_ratio(first: Floats32, second: Floats32) -> float:
    """From 0 for [row, class] outputs that move as one, to 1 for those that are unrelated or opposed.

    The index is the smaller eigenvalue of two outputs' covariance, so it never exceeds the smaller variance.
    This is the ratio of the two, averaged over the classes for which either output moves.
    """
    rows, classes = first.shape
    total, moving = 0.0, 0
    for c in range(classes):
        sum_a = sum_b = sum_aa = sum_bb = sum_ab = 0.0
        for row in range(rows):
            x, y = float(first[row, c] - first[0, c]), float(second[row, c] - second[0, c])
            sum_a, sum_b = sum_a + x, sum_b + y
            sum_aa, sum_bb, sum_ab = sum_aa + x * x, sum_bb + y * y, sum_ab + x * y
        a, b = (sum_aa - sum_a * sum_a / rows) / rows, (sum_bb - sum_b * sum_b / rows) / rows
        covariance = (sum_ab - sum_a * sum_b / rows) / rows
        if max(a, b) > _STILL:
            moving += 1
            index = (a + b - math.sqrt((a - b) ** 2 + 4.0 * covariance**2)) / 2.0
            total += index / min(a, b) if covariance > 0.0 and min(a, b) > _STILL else 1.0
    return total / moving if moving else 1.0
