import math

import numpy as np
import pytest

from driftline.models.numeric.jit import inner_kernel, kernel


@inner_kernel
def walk(grid, start, stop, step):
    total = 0.0
    for i in range(start, stop, step):
        grid[i, -1] = max(grid[i, 0], i, 2) + min(int(grid[i, 1]), len(grid)) + grid.shape[1]
        total = 2.0 * total + grid[i][-1]
    return total


@inner_kernel
def same(array):
    return array


@kernel
def first_of_same(array):
    return same(array)[0]


@inner_kernel
def extremes(a, b):
    return min(a, b), max(a, b)


@pytest.mark.parametrize(
    "span", [(0, 5, 1), (1, 5, 3), (4, -1, -1), (2, -5, -2), (3, 3, 1), (4, 2, 1), (2, 4, -1)]
)
@pytest.mark.parametrize("columns", [slice(None), slice(None, None, 2)])
def test_ranges_and_indices_mean_what_they_do_in_python(span, columns):
    ours, pythons = (np.arange(-9.5, 20).reshape(5, 6)[:, columns] for _ in range(2))
    assert walk(ours, *span) == walk.py_func(pythons, *span)
    assert np.array_equal(ours, pythons)


@pytest.mark.parametrize("pair", [(1.0, math.nan), (math.nan, 1.0), (2.0, -math.inf)])
def test_min_and_max_treat_nan_as_python_does(pair):
    assert np.array_equal(extremes(*pair), extremes.py_func(*pair), equal_nan=True)


def test_an_array_is_not_handed_to_a_caller_that_would_free_it():
    with pytest.raises(TypeError, match="must return no array"):
        first_of_same(np.zeros(1))
