"""ADL's tests for growing and pruning a node (equations 4.7 and 4.8).

A *trend* follows one layer's bias, or its variance. It keeps their mean and deviation for life, and the least
that each has been since the test last fired. The test fires when mean + deviation has risen above
least mean + k · least deviation, where k = caution · (1.3 · exp(−value) + 0.7).
"""

import math
from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Records
from driftline.models.numeric.jit import inlined
from driftline.models.storage.stored import Stored

Trend = Any  # one record of TREND; all zeros is a fresh one
TREND = np.dtype(
    [(name, "<f8") for name in ("count", "mean", "squares", "least_mean", "least_deviation")]
    + [("armed", "<i8")]
)


def read_trends(stored: Stored, *shape: int) -> Records:
    """The checked trends that `columns_of` stored."""
    return stored.columns(TREND, *shape, count=(0, math.inf), armed=(0, 1))


@inlined
def bias_is_high(trend: Trend, bias: float) -> bool:
    """Take in one row's bias. Whether to add a node."""
    return _has_risen(trend, bias, 1.0)


@inlined
def variance_is_high(trend: Trend, variance: float) -> bool:
    """Take in one row's variance. Whether to prune a node."""
    return _has_risen(trend, variance, 2.0)


@inlined
def reset_minima(trend: Trend) -> None:
    """Call this after acting on a test. The next row sets the minima anew."""
    trend.armed = 0


@inlined
def _has_risen(trend: Trend, value: float, caution: float) -> bool:
    trend.count += 1.0
    gap = value - trend.mean
    trend.mean += gap / trend.count
    trend.squares += gap * (value - trend.mean)
    deviation = math.sqrt(max(trend.squares, 0.0) / trend.count)
    trend.least_mean = min(trend.least_mean, trend.mean) if trend.armed else trend.mean
    trend.least_deviation = min(trend.least_deviation, deviation) if trend.armed else deviation
    trend.armed = 1
    slack = trend.mean + deviation - trend.least_mean - 0.7 * caution * trend.least_deviation
    bar = 1.3 * caution * trend.least_deviation
    # exp(−value) is at least 1 − value, which settles most rows.
    return bool(trend.count > 1.0 and slack > bar * (1.0 - value) and slack > bar * math.exp(-value))
