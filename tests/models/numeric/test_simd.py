"""A kernel's vectors against the same code run in numpy."""

import numba
import numpy as np
import pytest

from driftline.models.numeric import simd
from driftline.models.numeric.growing import grown
from driftline.models.numeric.simd import WIDTH, load, store
from driftline.models.numeric.simd_math import exp, log, sigmoid


def every_operation(numbers, results):
    a, b = load(numbers, 0, 3), load(numbers, 1, 0)
    a *= 2
    outcomes = (
        (a + b) / (1.5 - b) * a,
        simd.where_less(a, b, 7.0, b),
        simd.minimum(a, b) - simd.maximum(a, 0.0),
        simd.sqrt(a * a),
        simd.exponent(b * b),
        simd.mantissa(b * b),
        simd.broadcast(simd.lane_sum(a)),
        simd.broadcast(simd.lane_min(b)),
        simd.permute(a, 20.0 * b * b),
    )
    for line, outcome in enumerate(outcomes):
        store(outcome, results, line, 1)


def test_each_operation_does_what_its_body_says():
    numbers = np.float32(np.random.default_rng(0).normal(size=(2, 3 + WIDTH)))
    compiled, plain = np.zeros((2, 9, 2 + WIDTH), np.float32)
    numba.njit(every_operation)(numbers, compiled)
    every_operation(numbers, plain)
    np.testing.assert_allclose(compiled, plain, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "exact", "numbers"),
    [
        (exp, np.exp, np.linspace(-100, 0, 1_600)),
        (log, np.log, np.geomspace(1, 1_000, 1_600)),
        (sigmoid, lambda x: 1 / (1 + np.exp(-x)), np.linspace(-100, 100, 1_600)),
    ],
    ids=["exp", "log", "sigmoid"],
)
def test_the_series_are_close(function, exact, numbers):
    @numba.njit
    def apply(values):
        for i in range(0, len(values), WIDTH):
            store(function(load(values, i)), values, i)
        return values

    np.testing.assert_allclose(apply(np.float32(numbers)), exact(numbers), rtol=0, atol=5e-6)


@pytest.mark.parametrize("array", [np.zeros(WIDTH), np.zeros(2 * WIDTH, np.float32)[::2]])
def test_an_array_that_would_be_misread_is_refused(array):
    with pytest.raises(TypeError, match="contiguous float32"):
        numba.njit(lambda values: simd.lane_sum(load(values, 0)))(array)


def test_a_grown_array_starts_on_a_cache_line():
    assert {grown(np.ones(1, np.float32), (size,)).ctypes.data % 64 for size in range(1, 50)} == {0}
