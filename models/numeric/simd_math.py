"""Functions of vectors, by series. The maths library takes one number at a time."""

import math

from driftline.models.numeric.jit import inlined
from driftline.models.numeric.simd import Vector, exponent, mantissa, maximum, minimum

_LN_2 = math.log(2.0)


@inlined
def exp(x: Vector) -> Vector:
    """Of numbers up to 16, to 1 part in 10⁵ near 0. A floor at -40 keeps out denormal numbers, which are slow."""
    x = maximum(x, -40.0) * (1 / 32)
    power = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    fourth = (power * power) * (power * power)
    sixteenth = (fourth * fourth) * (fourth * fourth)
    return sixteenth * sixteenth


@inlined
def log(positive: Vector) -> Vector:
    """To about 1e-6."""
    z = (mantissa(positive) - 1.0) / (mantissa(positive) + 1.0)
    square = z * z
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    return _LN_2 * exponent(positive) + z * series


@inlined
def sigmoid(x: Vector) -> Vector:
    """To about 1e-6."""
    return 1.0 / (1.0 + exp(minimum(0.0 - x, 16.0)))
