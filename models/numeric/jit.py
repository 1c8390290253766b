"""The decorators that compile inner loops with numba and cache them on disk.

Kernels do not check their indices. With `NUMBA_BOUNDSCHECK=1` in the environment they do, vector loads and
stores included, and raise IndexError. That mode has a cache of its own.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash

from driftline.models.numeric import caching, linking, lowering, simd

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = ("reassoc", "contract", "nsz", "arcp")


def kernel(function: Function) -> Function:
    """Compile `function` on first use."""
    return _compile(function)


def inner_kernel(function: Function) -> Function:
    """Like `kernel`, for one that neither allocates nor returns an array. It counts no references, which is
    otherwise the main cost of passing tuples of arrays around. The kernels that it calls should do the same.
    """
    return _compile(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Like `inner_kernel`, but it is always copied into its callers."""
    return _compile(function, _nrt=False, forceinline=True)


def outer_kernel(function: Function) -> Function:
    """Like `inner_kernel`, for a large one that Python calls. No loop in it is unrolled."""
    return _compile(function, _nrt=False, unrolls=False)


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # numba's cache watches only the function's own file, so a hash of all else that the machine code depends
    # on goes into the cache's name. An imported kernel's name holds such a hash, which covers indirect imports.
    ingredients = [
        repr((options, _FAST_MATH, bool(numba.config.BOUNDSCHECK))),
        *map(_digest, (function.__code__.co_filename, caching.__file__, linking.__file__, lowering.__file__)),
        *_describe_all(function.__globals__),
    ]
    # From the code's own name, since several modules may compile one function, in any order.
    digest = xxhash.xxh32_hexdigest("\n".join(ingredients).encode())
    function.__qualname__ = f"{function.__code__.co_qualname}_{digest}"
    return cast(Function, linking.Kernel(function, options | {"nopython": True, "fastmath": set(_FAST_MATH)}))


def _describe_all(names: Mapping[str, Any]) -> Iterator[str]:
    """A line for each of a module's globals that a kernel could compile in."""
    package = names["__name__"].partition(".")[0]
    for name, value in names.items():
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            if not hasattr(value, "__path__"):
                yield from _describe_all(vars(value))
        elif not name.startswith("__") and (description := _describe(value)):
            yield f"{name} = {description}"


def _describe(value: Any) -> str | None:
    if isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype):
        return repr(value)
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {xxhash.xxh32_hexdigest(value.tobytes())}"
    if isinstance(value, tuple):
        return repr([_describe(item) for item in value])
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        return str(value.py_func.__qualname__)
    if isinstance(value, type) and hasattr(value, "_fields"):
        return repr([(name, _describe(value.__annotations__.get(name))) for name in value._fields])
    if getattr(value, "__module__", None) == simd.__name__:
        return _digest(simd.__file__)
    return None


@cache
def _digest(path: str) -> str:
    return xxhash.xxh32_hexdigest(Path(path).read_bytes())
