"""The scalar Kalman filters of a category or a member of a set, one for each output, in information form.

With information g and precision h, the weight w and its variance v are

    v = 1 / (h + 1/prior)        w = g·v

A row counts the weight x times. Its label has the error e and the curvature k, each damped by the variance of the
row's other weights. Then g += x·e + x²·k·w and h += x²·k. Last, w is taken to wander by the variance pace·prior,
which divides g and h by 1 + pace·prior·h.
"""

import numpy as np

from driftline.models.kalman_adl.categories.columns import PACE, PRIOR, Column
from driftline.models.kalman_adl.categories.table import INFORMATION, PACE_TRACE, PRECISION, CategoryTable
from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.jit import inner_kernel

ONE = np.float32(1.0)
TINY = np.float32(1e-15)  # keeps a fading number from becoming denormal, which is slow


@inner_kernel
def filter_variance(table: CategoryTable, entry: int, output: int, prior: np.float32) -> np.float32:
    return np.float32(prior / (ONE + prior * table.filters[entry, PRECISION, output]))


@inner_kernel
def correct_filters(
    column: Column,
    table: CategoryTable,
    entry: int,
    scale: np.float32,
    errors: Floats32,
    curvatures: Floats32,
    total_variances: Floats32,
) -> None:
    """`scale` is x. The errors are the log likelihood's slopes, and the totals those of all the row's weights."""
    filters, prior, pace = (
        table.filters,
        np.float32(column.parameters[PRIOR]),
        np.float32(column.parameters[PACE]),
    )
    table.entries[entry].count += ONE
    noise = pace * prior
    age = noise * table.entries[entry].count * np.float32(1 / 3)
    for c in range(len(errors)):
        variance = filter_variance(table, entry, c, prior)
        weight = variance * filters[entry, INFORMATION, c]
        damping = scale / (ONE + curvatures[c] * max(total_variances[c] - scale * scale * variance, TINY))
        error, curvature = damping * errors[c], damping * scale * curvatures[c]
        precision = filters[entry, PRECISION, c] + curvature
        kept = ONE / (ONE + noise * precision)
        filters[entry, INFORMATION, c] = kept * (filters[entry, INFORMATION, c] + error + curvature * weight)
        filters[entry, PRECISION, c] = kept * precision
        # How the information would differ under a quicker pace, given how much has been forgotten so far.
        forgotten = age * precision / (ONE + np.float32(2.0) * age * precision)
        change = precision * (forgotten * variance * error / (ONE + curvature * variance) - pace * weight)
        filters[entry, PACE_TRACE, c] = kept * (filters[entry, PACE_TRACE, c] + change) + TINY
