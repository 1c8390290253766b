"""Making room in an array."""

import math
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = TypeVar("Array", bound=NDArray[Any])

_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], kind: DTypeLike) -> NDArray[Any]:
    """Starts on a cache line, because a vector that straddles two takes twice as long to load."""
    size = math.prod(shape) * np.dtype(kind).itemsize
    space = np.zeros(size + _CACHE_LINE, np.uint8)
    return space[-space.ctypes.data % _CACHE_LINE :][:size].view(kind).reshape(shape)


def grown(array: Array, shape: tuple[int, ...], value: float = 0.0) -> Array:
    """A copy of a larger shape, with `value` in the new places."""
    larger = aligned_zeros(shape, array.dtype)
    if value:
        larger.fill(value)
    larger[tuple(slice(size) for size in array.shape)] = array
    return cast(Array, larger)
