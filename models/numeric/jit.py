"""The decorator that compiles inner loops with numba and caches them on disk."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash

from driftline.models.numeric import simd

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use. Import the kernels that it calls by name, not through a module."""
    return _compile(function)


def inlined(function: Function) -> Function:
    """Like `kernel`, for a small helper of a hot loop, where passing arrays would cost more than the work."""
    return _compile(function, inline="always")


def kernel_without_refcounts(function: Function) -> Function:
    """Like `kernel`, for one that neither allocates nor returns an array. It counts no references, which
    is otherwise the main cost of passing tuples of arrays around. What it calls must borrow too, to gain.
    """
    return _compile(function, _nrt=False, forceinline=True)


def _compile(function: Function, **options: Any) -> Function:
    # numba's cache watches only the function's own file, so what else it is made of goes into the cache's name.
    imported = sorted(
        value.py_func.__qualname__ + _digest(value.py_func.__code__.co_filename)
        for value in function.__globals__.values()
        if isinstance(value, numba.core.dispatcher.Dispatcher) and value.__module__ != function.__module__
    )
    ingredients = "".join([*imported, _digest(__file__), _digest(simd.__file__)])
    function.__qualname__ += "_" + xxhash.xxh32_hexdigest(ingredients.encode())
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST_MATH, **options)
    return cast(Function, compiler(function))


@cache
def _digest(path: str) -> str:
    return xxhash.xxh32_hexdigest(Path(path).read_bytes())
