"""Online z-scores that survive absurd readings and changes of unit.

A column keeps a running mean and variance. A value beyond the column's *clip bound* counts as lying on it.

- Until the column has shown `SAMPLE` distinct values, the bound is set around their median, and the moments
  are worked out afresh at each new one. So even an absurd first reading does no lasting harm.
- From then on the bound follows the deviation or the *typical change* between readings, whichever is the
  larger. The typical change ignores repeats, so a column that stands still for months can still move later.
  A value far beyond the bound is left out, or a frequent -999 would push the bound out to itself.
- A column that keeps moving outside its bound, or by far less than it used to, has a new level or unit. Its
  statistics start over.

Every rule is in the column's own unit, so rescaling or shifting a column changes nothing.
"""

import math
from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Records
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.storage.stored import Stored

CLIP = 6.0  # of a z-score
SAMPLE = 16
_CLIP_BOUND = 8.0  # in deviations
_ABSURD = 4.0  # in clip bounds
_HORIZON = 100_000.0  # older readings fade
_RUN_TO_BELIEVE, _RUN_TO_START_OVER = 3, 200  # in changes of the value
_SMALL = 1 / 16  # a small change, as a share of the usual one
_SETBACK = 10  # what one ordinary change takes off a run of small ones
_LARGEST = 1e150  # its square is finite

Scale = Any  # one record of SCALE
SCALE = np.dtype(
    [
        *(
            (name, "<f8")
            for name in ("mean", "gain", "variance", "count", "typical_change", "last", "median")
        ),
        ("usual_change", "<f8"),  # before the present run of small changes
        ("outlier_run", "<i8"),
        ("small_run", "<i8"),
        ("distinct", "<i8"),
        ("sample", "<f8", SAMPLE),  # the first distinct values, in order
        ("repeats", "<f8", SAMPLE),  # how often each was seen
    ]
)


def read_scales(stored: Stored, count: int) -> Records:
    """The checked scales that `columns_of` stored."""
    values, sizes, runs = (-2 * _LARGEST, 2 * _LARGEST), (0, 4 * _LARGEST), (0, _RUN_TO_START_OVER)
    limits = (
        dict.fromkeys(("mean", "last", "median", "sample"), values)
        | dict.fromkeys(("gain", "count", "typical_change", "usual_change", "repeats"), sizes)
        | {"variance": (0, math.inf), "outlier_run": runs, "small_run": runs, "distinct": (0, SAMPLE)}
    )
    scales = stored.columns(SCALE, count, **limits)
    in_sample = np.arange(SAMPLE) < scales["distinct"][:, None]
    stored["repeats"].require((scales["repeats"][in_sample] >= 1).all(), "must count each sampled value")
    return scales


@inlined
def standardise(scale: Scale, value: float, rows: int) -> float:
    """`rows` is how many have been learned, with this column or without it."""
    if scale.distinct == 1 and scale.repeats[0] < rows:
        return 1.0  # as in {"word": 1}: the value never changes, but its presence says something
    return float(min(max((min(max(value, -_LARGEST), _LARGEST) - scale.mean) * scale.gain, -CLIP), CLIP))


@inlined
def observe(scale: Scale, value: float) -> None:
    value = min(max(value, -_LARGEST), _LARGEST)
    change = abs(value - scale.last)
    if change > 0.0:
        _count_small_changes(scale, change)
    if max(scale.outlier_run, scale.small_run) >= _RUN_TO_START_OVER:
        start_over(scale)
    if scale.distinct < SAMPLE:
        _observe_early(scale, value)
    else:
        _observe_settled(scale, value, change)
    scale.last = value
    # In a column that is nearly always the same, the typical change keeps the rare values from being clipped.
    deviation = max(math.sqrt(scale.variance), 0.25 * scale.typical_change)
    scale.gain = 1.0 / deviation if deviation > 1.0 / _LARGEST else 0.0


@inlined
def start_over(scale: Scale) -> None:
    """The next value is taken as the column's first."""
    scale.outlier_run = scale.small_run = scale.distinct = 0
    scale.typical_change = 0.0


@inlined
def _count_small_changes(scale: Scale, change: float) -> None:
    if scale.small_run == 0:
        scale.usual_change = scale.typical_change
    is_small = change < _SMALL * scale.usual_change
    scale.small_run = scale.small_run + 1 if is_small else max(scale.small_run - _SETBACK, 0)


@inlined
def _add(scale: Scale, gap: float, times: float) -> None:
    """Welford's update, for a value that lies `gap` from the mean."""
    scale.count = min(scale.count + times, _HORIZON)
    share = min(times / scale.count, 1.0)
    scale.mean += share * gap
    scale.variance = (1.0 - share) * (scale.variance + share * gap * gap)


@inlined
def _observe_settled(scale: Scale, value: float, change: float) -> None:
    gap, typical = value - scale.mean, scale.typical_change
    bound = _CLIP_BOUND * max(math.sqrt(scale.variance), typical)
    if abs(gap) < _ABSURD * bound or scale.outlier_run >= _RUN_TO_BELIEVE:
        _add(scale, min(max(gap, -bound), bound), 1.0)
    if change > 0.0:
        scale.typical_change *= 1.0 + 0.02 * (change - typical) / (change + typical)
        scale.outlier_run = scale.outlier_run + 1 if abs(gap) > bound else 0


@kernel
def _observe_early(scale: Scale, value: float) -> None:
    for i in range(scale.distinct):
        if scale.sample[i] == value:
            scale.repeats[i] += 1.0
            _add_clipped(scale, value, 1.0)
            return
    _insert_in_order(scale, value)
    scale.median = scale.sample[(scale.distinct - 1) // 2]
    scale.typical_change = _median_distance(scale)
    scale.count = scale.mean = scale.variance = 0.0
    for i in range(scale.distinct):
        _add_clipped(scale, scale.sample[i], scale.repeats[i])


@inlined
def _add_clipped(scale: Scale, value: float, times: float) -> None:
    bound = _CLIP_BOUND * scale.typical_change
    _add(scale, min(max(value, scale.median - bound), scale.median + bound) - scale.mean, times)


@inlined
def _insert_in_order(scale: Scale, value: float) -> None:
    place = scale.distinct
    while place > 0 and scale.sample[place - 1] > value:
        scale.sample[place], scale.repeats[place] = scale.sample[place - 1], scale.repeats[place - 1]
        place -= 1
    scale.sample[place], scale.repeats[place] = value, 1.0
    scale.distinct += 1


@inlined
def _median_distance(scale: Scale) -> float:
    """From the sample's median to its other values, found by walking outwards."""
    below = above = (scale.distinct - 1) // 2
    distance = 0.0
    for _ in range(scale.distinct // 2):
        down = scale.median - scale.sample[below - 1] if below > 0 else math.inf
        up = scale.sample[above + 1] - scale.median
        distance = min(down, up)
        below, above = (below - 1, above) if down < up else (below, above + 1)
    return distance
