"""Makes machine code only for the kernels that Python calls.

numba optimises each function and makes its machine code, and does both again in every caller, at every level.
Here a kernel that another kernel calls is only translated to LLVM's language. It is optimised once, as a part of
the outermost caller.
"""

import gc
from functools import cached_property
from types import FunctionType
from typing import Any

from llvmlite.binding import Linkage, create_pass_builder, create_pipeline_tuning_options
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A cached numba function. Other kernels see a copy of it, which has no machine code."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._options = dict(options)
        compiler = _Compiler if self._options.pop("unrolls", True) else _CompactCompiler
        super().__init__(function, {}, self._options | {"forceinline": False}, pipeline_class=compiler)
        self.enable_caching()

    @cached_property
    def _callee(self) -> Any:
        own = self.py_func
        copy = FunctionType(own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__)
        copy.__qualname__ = own.__qualname__ + "_callee"  # which names its cache
        options = self._options | {"no_cpython_wrapper": True}
        callee = CPUDispatcher(copy, {}, options, pipeline_class=_CalleeCompiler)
        callee.enable_caching()
        return callee

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)


class _Compiler(Compiler):  # type: ignore[misc]
    library_type = JITCodeLibrary

    def compile_extra(self, function: Any) -> Any:
        """Compiling makes millions of objects that stay in use, and the collector would scan them over and over."""
        self.state.library = self.library_type(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _CompactLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Unrolling a large kernel's many short loops takes seconds, and makes it no faster."""
        tuning = create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Keep the functions for the callers to link, and mark this library's own copies as needing no code."""
        self._for_callers = self._final_module.clone()
        for function in self._for_callers.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = Linkage.available_externally

    def _get_module_for_linking(self) -> Any:
        self._ensure_finalized()
        return self._for_callers


class _CompactCompiler(_Compiler):
    library_type = _CompactLibrary


class _CalleeCompiler(_Compiler):
    library_type = _CalleeLibrary
