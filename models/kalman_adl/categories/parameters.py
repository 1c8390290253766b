"""How a column learns the parameters of its effects, and what those gain.

`prior`, `pace` and `recency` follow the gradient of the log loss of what was said
when each row arrived, so they allow for the labels' delay. The gradient is taken for one *focus* class
against the rest, which keeps what a waiting row saves independent of the number of classes.
"""

import math

from driftline.models.kalman_adl.categories.columns import CROSS_TRIAL, Column
from driftline.models.kalman_adl.categories.effects import BY_PRIOR, COUNT, EFFECT
from driftline.models.kalman_adl.categories.filters import TINY
from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.jit import inner_kernel

_LEAST_PARAMETERS, _MOST_PARAMETERS = (1e-4, 1e-6, 1e-3), (30.0, 1.0, 4.0)
_FIRST_RATE, _LAST_RATE = 0.02, 0.0015  # of a parameter's logarithm, for a typical label
_LEAST_SHARE = 2e-4  # of a label in the mean square of a derivative
_TREND_SHARE, _RUN_DAMPING = 0.001, 40.0


@inner_kernel
def record_column_gain(
    column: Column, summary: Floats32, chance: float, came_true: bool, sign: float
) -> None:
    """From the column's summary and the focus class's `chance`. A `sign` of −1 takes the label back."""
    effect = summary[EFFECT]
    gain = effect * (came_true - chance + 0.5 * chance * (1.0 - chance) * effect)
    column.gain += sign * (gain - column.gain / CROSS_TRIAL)
    column.labels += sign > 0.0


@inner_kernel
def learn_parameters(
    column: Column, summary: Floats32, chance: float, came_true: bool, weight: float
) -> None:
    """A step like RMSprop's, from what was saved when the row arrived. A negative `weight` takes it back."""
    error, sign = came_true - chance, math.copysign(1.0, weight)
    noise = 0.5 * (error * error + chance * (1.0 - chance))
    if summary[COUNT] == 0.0:
        return
    share = max(1.0 / (column.labels + (sign < 0.0)), _LEAST_SHARE)
    rate = abs(weight) * (_LAST_RATE + _FIRST_RATE / (1.0 + abs(weight) * column.labels * 1e-3))
    for parameter in range(3):
        derivative = summary[BY_PRIOR - parameter]
        slope = sign * error * derivative
        mean_square = column.mean_squares[parameter]
        mean_square += share * (noise * derivative * derivative + 1e-20 - mean_square)
        slope /= math.sqrt(mean_square)
        # Late labels repeat a slope long after the steps have mended its cause, so a lasting one is damped.
        trend = column.trends[parameter]
        step = min(max(rate * slope / (1.0 + _RUN_DAMPING * trend * trend), -0.5), 0.5)
        column.trends[parameter] += _TREND_SHARE * (slope - trend) + TINY
        value = column.parameters[parameter] * (1.0 + step * (1.0 + 0.5 * step))  # about exp(step)
        column.parameters[parameter] = min(
            max(value, _LEAST_PARAMETERS[parameter]), _MOST_PARAMETERS[parameter]
        )
        column.mean_squares[parameter] = mean_square
