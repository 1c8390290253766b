"""Online z-scores that survive absurd readings.

A column keeps a running mean and variance, but a value beyond its *fence* counts as lying on the fence.

- Until the column has shown `_SAMPLE` distinct values, the fence is set around their median, and the moments
  are worked out afresh at each new one. So even the very first reading can be disowned.
- From then on the fence follows the deviation or the *stride*, the typical size of a change, whichever is the
  larger. The stride ignores repeats, so a column that stands still for months can still move afterwards.
  A value far beyond the fence is left out, or a frequent -999 would push the fence out to itself.
- A column that keeps moving outside its fence has a new level or unit. It is followed, and then starts over.

Every rule is in the column's own unit, so rescaling or shifting a column changes nothing.
"""

import math
from typing import Any

import numpy as np

from driftline.models.numeric.jit import inlined, kernel

CLIP = 6.0  # of a z-score
_FENCE = 8.0  # in deviations
_ABSURD = 4.0  # in fences
_SAMPLE = 16
_HORIZON = 100_000.0  # older readings fade
_STRAYS_TO_BELIEVE, _STRAYS_TO_START_OVER = 3, 200  # changes in a row that end outside the fence
_LARGEST = 1e150  # its square is finite

Scale = Any  # one record of SCALE
SCALE = np.dtype(
    [(name, "<f8") for name in ("mean", "gain", "variance", "count", "stride", "last", "median")]
    + [("strays", "<i4"), ("distinct", "<i4"), ("sample", "<f8", _SAMPLE), ("repeats", "<f8", _SAMPLE)]
)


@inlined
def standardise(scale: Scale, value: float, rows: int) -> float:
    """`rows` is how many have been learned, with this column or without it."""
    if scale.distinct == 1 and scale.repeats[0] < rows:
        return 1.0  # as in {"word": 1}: the value never changes, but its presence says something
    return float(min(max((min(max(value, -_LARGEST), _LARGEST) - scale.mean) * scale.gain, -CLIP), CLIP))


@inlined
def observe(scale: Scale, value: float) -> None:
    value = min(max(value, -_LARGEST), _LARGEST)
    if scale.distinct < _SAMPLE:
        _observe_early(scale, value)
    else:
        _observe_settled(scale, value)
    scale.last = value
    # In a column that is nearly always the same, the stride keeps the rare values from all being clipped.
    spread = max(math.sqrt(scale.variance), 0.25 * scale.stride)
    scale.gain = 1.0 / spread if spread > 1.0 / _LARGEST else 0.0


@inlined
def _add(scale: Scale, gap: float, times: float) -> None:
    """Welford's update, for a value that lies `gap` from the mean."""
    scale.count = min(scale.count + times, _HORIZON)
    share = min(times / scale.count, 1.0)
    scale.mean += share * gap
    scale.variance = (1.0 - share) * (scale.variance + share * gap * gap)


@inlined
def _observe_settled(scale: Scale, value: float) -> None:
    gap, change = value - scale.mean, abs(value - scale.last)
    fence = _FENCE * max(math.sqrt(scale.variance), scale.stride)
    if abs(gap) < _ABSURD * fence or scale.strays >= _STRAYS_TO_BELIEVE:
        _add(scale, min(max(gap, -fence), fence), 1.0)
    if change > 0.0:
        scale.stride *= 1.0 + 0.02 * (change - scale.stride) / (change + scale.stride)
        scale.strays = scale.strays + 1 if abs(gap) > fence else 0
        if scale.strays == _STRAYS_TO_START_OVER:
            scale.strays = scale.distinct = 0


@kernel
def _observe_early(scale: Scale, value: float) -> None:
    for i in range(scale.distinct):
        if scale.sample[i] == value:
            scale.repeats[i] += 1.0
            _add_fenced(scale, value, 1.0)
            return
    _insert_in_order(scale, value)
    scale.median = scale.sample[(scale.distinct - 1) // 2]
    scale.stride = _median_distance(scale)
    scale.count = scale.mean = scale.variance = 0.0
    for i in range(scale.distinct):
        _add_fenced(scale, scale.sample[i], scale.repeats[i])


@inlined
def _add_fenced(scale: Scale, value: float, times: float) -> None:
    fence = _FENCE * scale.stride
    _add(scale, min(max(value, scale.median - fence), scale.median + fence) - scale.mean, times)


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
