"""numba's cache of machine code, read without importing numba's compiler and SciPy, which slow every start."""

from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.environment import Environment
from numba.core.runtime import rtsys


class _Entries(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        *parts, callees = super().reduce(compiled)
        return *parts, tuple(map(_without_globals, callees))


class KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Entries

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # numba's own method prepares the whole compiler here
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _without_globals(environment: Any) -> Any:
    """Reading an environment imports its function's module, for globals that machine code does not use."""
    copy = Environment({"__name__": __name__})
    copy.consts[:], copy.env_name = environment.consts, environment.env_name
    return copy
