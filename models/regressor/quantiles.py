"""A row's quantiles are its expected value, plus its spread times a *factor* for each quantile.

The spread is the absolute error to be expected: the row's own *shape*, times a level that follows the latest errors.
A factor is a sum of parts, each of which descends the pinball loss:

- one for all rows, and others by the row's expected value and shape, since skew differs with size and shapes are
  rough. These are judged by the errors that were sent, but with the present spread and factors, so late labels
  cannot make them swing;
- a slow correction, by whether the label fell below the very quantile that was sent. A miss on either side also
  widens the other, because late labels say more about the right width than about the right place.
"""

from typing import Any

import numpy as np

from driftline.models.base.steps import QUANTILES
from driftline.models.numeric.arrays import Floats32, Records
from driftline.models.numeric.jit import inner_kernel
from driftline.models.regressor.fields import soften
from driftline.models.regressor.labels import HIGH, LEAST_SPREAD, LOW, Labels, clip, in_units, limit
from driftline.models.regressor.saved import BY_SHAPE, BY_SIZE, EXCESS, EXPECTED, POSITIONS, SENT, SHAPE

_LEVELS, _KNOTS = np.array(QUANTILES), 9
_FIRST_FACTORS = (-1.6, 0.0, 1.6)  # those of normal errors
_RATE, _EXCESS_RATE, _SENT_RATE, _LARGEST_FACTOR = 0.01, 3.0, 0.0003, 50.0
_LATE = 200.0  # the delay, in labels, that halves _RATE
_LEVEL_SHARE, _USUAL_SHARE = 1 / 150, 1 / 2_000
_OUTDATED = 1.5
_MISS_SHARE, _BURST, _CALM_AGE, _EXCUSED_DELAYS = 1 / 128, 0.32, 3_000.0, 3.0
LEAST_SHAPE, MOST_SHAPE = 0.018, 20.0

Spreads = Any  # one record of SPREADS
SPREADS = np.dtype(
    [
        *((name, "<f8") for name in ("mean_error", "mean_shape")),  # their ratio is the level
        ("usual_level", "<f8"),  # over a longer time
        ("age", "<f8"),  # since the last drift
        ("misses", "<f8"),  # the share of the latest labels that were outside the interval that was sent
        *((name, "<f8") for name in ("calm_from", "excused_until")),  # in the labels' age
        ("variance", "<f8"),  # of the expected values
        ("factors", "<f8", len(QUANTILES)),
        ("by_position", "<f8", (len(QUANTILES), len(POSITIONS), _KNOTS)),
        ("by_excess", "<f8", len(QUANTILES)),
        ("corrections", "<f8", len(QUANTILES)),
    ]
)
SPREAD_LIMITS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(
        ("factors", "by_position", "by_excess", "corrections"), (-_LARGEST_FACTOR, _LARGEST_FACTOR)
    ),
    **dict.fromkeys(("mean_error", "usual_level"), (1e-3 * LEAST_SPREAD, 1e12)),
    **dict.fromkeys(("age", "variance", "misses", "calm_from", "excused_until"), (0, 1e30)),
    "mean_shape": (LEAST_SHAPE / 2, 2 * MOST_SHAPE),
}


def first_spreads(labels: Records) -> Records:
    spreads = np.zeros(1, SPREADS)
    error = 0.8 * np.sqrt(labels["variance"] * labels["variety"]) + LEAST_SPREAD
    spreads["mean_error"], spreads["usual_level"], spreads["mean_shape"] = error, error, 1.0
    spreads["factors"] = _FIRST_FACTORS
    return spreads


@inner_kernel
def level(spreads: Spreads) -> float:
    return float(spreads.mean_error / spreads.mean_shape)


@inner_kernel
def fill_quantiles(spreads: Spreads, labels: Labels, line: Floats32, size: float) -> None:
    """From the line's expected value and shape. They may cross, and lie beyond the labels' limits.

    `size` is the expected value over the labels' mean, or 1 if they are not amounts.
    """
    line[EXCESS] = clip(size * spreads.mean_shape / line[SHAPE] - 1.0, -1.0, 1.0)
    score = (line[EXPECTED] - labels.mean) / (np.sqrt(spreads.variance) + 0.1 * spreads.mean_error)
    line[BY_SIZE] = 0.5 * (_KNOTS - 1) + 1.7 * soften(score)
    line[BY_SHAPE] = 0.5 * (_KNOTS - 1) + 2.5 * np.log(line[SHAPE] / spreads.mean_shape)
    for k in range(len(_LEVELS)):
        factor = _factor(spreads, k, line) + spreads.corrections[k]
        line[SENT + k] = line[EXPECTED] + line[SHAPE] * level(spreads) * factor


@inner_kernel
def judge_factors(
    spreads: Spreads, labels: Labels, line: Floats32, label: float, weight: float, delay: int
) -> None:
    """From what was said when the row arrived, `delay` labels ago. A negative `weight` takes the label back.

    A run of errors to one side is over by the time that late labels tell of it, so they shift the interval less.
    They still set its width.
    """
    slopes = (
        _factor_slope(spreads, labels, line, label, 0),
        _factor_slope(spreads, labels, line, label, 1),
        _factor_slope(spreads, labels, line, label, 2),
    )
    rate, held_back = (
        _RATE + 2.0 / (labels.age + 20.0),
        _RATE - _RATE / (1.0 + delay * labels.variety / _LATE),
    )
    for k in range(len(_LEVELS)):
        shift = 0.5 * (slopes[k] + slopes[len(_LEVELS) - 1 - k])
        step = weight * (rate * slopes[k] - held_back * shift)
        spreads.factors[k] = _bounded(spreads.factors[k] + 0.5 * step)
        spreads.by_excess[k] = _bounded(spreads.by_excess[k] + _EXCESS_RATE * step * line[EXCESS])
        for which in range(len(POSITIONS)):
            parts, (knot, share) = spreads.by_position[k, which], _knot(line[POSITIONS[which]])
            parts[knot] = _bounded(parts[knot] + step * (1.0 - share))
            parts[knot + 1] = _bounded(parts[knot + 1] + step * share)


@inner_kernel
def is_excused(spreads: Spreads, labels: Labels, line: Floats32, label: float, delay: int) -> bool:
    """Take in a label. True if the interval that was sent for it should not be corrected for.

    A burst of misses after a calm time is a change, which the model has left behind a few delays later. Bursts that
    follow each other, as with seasons that no feature tells, are something that the intervals must allow for.
    """
    value = in_units(labels, label)
    spreads.misses += _MISS_SHARE * (
        (not line[SENT] <= value <= line[SENT + len(_LEVELS) - 1]) - spreads.misses
    )
    if spreads.misses > _BURST:
        if labels.age > spreads.calm_from + _CALM_AGE:
            spreads.excused_until = labels.age + _EXCUSED_DELAYS * delay * labels.variety
        spreads.calm_from = labels.age
    return bool(labels.age < spreads.excused_until)


@inner_kernel
def judge_sent(spreads: Spreads, labels: Labels, line: Floats32, label: float, weight: float) -> None:
    """From the quantiles that were sent. A negative `weight` takes the label back.

    An interval much wider than the row would get now is passed over, or the correction would narrow it twice.
    """
    spread, last = line[SHAPE] * level(spreads), len(_LEVELS) - 1
    width = _factor(spreads, last, line) - _factor(spreads, 0, line)
    width += spreads.corrections[last] - spreads.corrections[0]
    if line[SENT + last] - line[SENT] > _OUTDATED * spread * width > 0.0:
        return
    for k in range(len(_LEVELS)):
        step = weight * _SENT_RATE * _pinball_slope(labels, k, float(line[SENT + k]), spread, label)
        spreads.corrections[k] = _bounded(spreads.corrections[k] + step)
        if 2 * k != last:
            spreads.corrections[k] = _bounded(spreads.corrections[k] + step)
            spreads.corrections[last - k] = _bounded(spreads.corrections[last - k] - step)


@inner_kernel
def follow_errors(spreads: Spreads, labels: Labels, line: Floats32, error: float) -> None:
    """`error` is the absolute error of what the line said."""
    early = 5.0 / (spreads.age + 10.0)
    share, slow_share = (
        labels.variety * max(_LEVEL_SHARE, early),
        labels.variety * max(_USUAL_SHARE, early),
    )
    spreads.mean_error = max(spreads.mean_error + share * (error - spreads.mean_error), LEAST_SPREAD)
    spreads.mean_shape += share * (line[SHAPE] - spreads.mean_shape)
    spreads.usual_level += slow_share * (level(spreads) - spreads.usual_level)
    spreads.variance += slow_share * ((line[EXPECTED] - labels.mean) ** 2 - spreads.variance)
    spreads.age += labels.variety


@inner_kernel
def _knot(position: float) -> tuple[int, float]:
    position = clip(float(position), 0.0, _KNOTS - 1.001)
    return int(position), position - int(position)


@inner_kernel
def _factor(spreads: Spreads, k: int, line: Floats32) -> float:
    factor = spreads.factors[k] + spreads.by_excess[k] * line[EXCESS]
    for which in range(len(POSITIONS)):
        knot, share = _knot(line[POSITIONS[which]])
        low, high = spreads.by_position[k, which, knot], spreads.by_position[k, which, knot + 1]
        factor += low + share * (high - low)
    return float(factor)


@inner_kernel
def _factor_slope(spreads: Spreads, labels: Labels, line: Floats32, label: float, k: int) -> float:
    spread = line[SHAPE] * level(spreads)
    return _pinball_slope(labels, k, line[EXPECTED] + spread * _factor(spreads, k, line), spread, label)


@inner_kernel
def _bounded(factor: float) -> float:
    return clip(factor, -_LARGEST_FACTOR, _LARGEST_FACTOR)


@inner_kernel
def _pinball_slope(labels: Labels, k: int, quantile: float, spread: float, label: float) -> float:
    """Which way a quantile should move.

    One beyond a limit of the labels is sent as that limit, so a label at the limit is neither above nor below it. But
    where most labels are that limit, such as 0, it is the true quantile, and they keep it there by a margin.
    """
    value = in_units(labels, label)
    is_below = value < quantile
    is_lowest, is_highest = label <= limit(labels, LOW), label >= limit(labels, HIGH)
    if (is_lowest and not is_below) or (is_highest and is_below):
        if labels.variety > 0.5 or abs(quantile - value) > spread:
            return 0.0
        is_below = is_lowest
    return float(_LEVELS[k] - is_below)
