"""Makes machine code only for the kernels that Python calls.

numba optimises each function and makes its machine code, and does both again in every caller, at every level.
It also compiles a function anew for each constant that it is called with. Here a kernel that another kernel calls
is only translated to LLVM's language, once for each list of types. It is optimised as a part of the outermost caller.
"""

import gc
from functools import cached_property
from typing import Any

from llvmlite.binding import Linkage, create_pass_builder, create_pipeline_tuning_options
from numba import types
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import AbstractTemplate

from driftline.models.numeric.caching import KernelCache
from driftline.models.numeric.lowering import Lowering, scalar_signature

_NEEDLESS_PASSES = (
    untyped_passes.InlineInlinables,
    untyped_passes.WithLifting,
    typed_passes.NoPythonSupportedFeatureValidation,
)
# These serve only functions that allocate.
_PASSES_FOR_REFERENCES = (
    untyped_passes.InlineClosureLikes,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
)
_resolve, _call_types = types.Function.get_call_type, dict[Any, Any]()


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A cached numba function. Other kernels see a copy of it, which has no machine code."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._options = dict(options)
        compiler = _Compiler if self._options.pop("unrolls", True) else _CompactCompiler
        super().__init__(function, {}, self._options | {"forceinline": False}, pipeline_class=compiler)
        self._cache = KernelCache(function)

    @cached_property
    def _numba_type_(self) -> Any:
        options = self._options | {"no_cpython_wrapper": True}
        compiler = CPUDispatcher(self.py_func, {}, options, pipeline_class=_CalleeCompiler)._compiler
        signatures: dict[tuple[Any, ...], Any] = {}

        def signature(_: Any, arguments: Any, keywords: Any) -> Any:
            parameters, kinds = compiler.fold_argument_types(arguments, keywords)
            kinds = tuple(map(types.unliteral, kinds))
            if kinds not in signatures:
                callee = compiler.compile(kinds, None)
                libraries = [callee.library, *callee.library.callees()]
                self.targetctx.insert_user_function((compiler, kinds), callee.fndesc, libraries)
                signatures[kinds] = callee.signature.replace(pysig=parameters)
            result = self.targetctx.data_model_manager[signatures[kinds].return_type]
            if result.contains_nrt_meminfo() and options.get("_nrt") is False and ConfigStack().top().nrt:
                raise TypeError(f"{self.py_func.__name__} counts no references, so it must return no array.")
            return signatures[kinds]

        members = {"key": self.py_func, "generic": signature, "get_impl_key": lambda _, s: (compiler, s.args)}
        return types.Function(type(self.py_func.__name__, (AbstractTemplate,), members))


class _Library(JITCodeLibrary):  # type: ignore[misc]
    counts_references = True

    def _optimize_functions(self, module: Any) -> None:
        """Only so that needless counts of references go early. All else is left to the final module's passes."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions if self.counts_references else ():
            if not function.is_declaration and not function.name.startswith("_ZN7cpython"):
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def finalize(self) -> None:
        self._linking_libraries = self.callees()
        super().finalize()

    def callees(self) -> list[Any]:
        """Direct or not, and each after all of its callers, since the linker drops what nothing calls yet."""
        return list(dict.fromkeys(reversed(self._linking_libraries)))[::-1]


class _CompactLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Unrolling a large kernel's many short loops takes seconds, and makes it no faster."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal  # so that unused arguments go, and constant ones
        tuning = create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _CalleeLibrary(_Library):
    def finalize(self) -> None:
        """Leave it to the outermost caller to link it, and to drop what is not used."""
        for value in (*self._final_module.functions, *self._final_module.global_variables):
            if not value.is_declaration and value.linkage in (Linkage.external, Linkage.common):
                value.linkage = Linkage.linkonce_odr
        self._shared_module, self._finalized = self._final_module, True


class _Compiler(Compiler):  # type: ignore[misc]
    library_type = _Library

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        needless = _NEEDLESS_PASSES + (() if self.state.flags.nrt else _PASSES_FOR_REFERENCES)
        pipeline.passes = [
            (Lowering if one is typed_passes.NativeLowering else one, purpose)
            for one, purpose in pipeline.passes
            if one not in needless
        ]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        library = self.state.library = self.library_type(
            self.state.targetctx.codegen(), function.__qualname__
        )
        library.counts_references = self.state.flags.nrt
        library.enable_object_caching()
        self.state.flags.no_compile = self.library_type is _CalleeLibrary
        was_enabled, resolve = gc.isenabled(), types.Function.get_call_type
        gc.disable()  # the collector would scan millions of objects that are still in use, over and over
        types.Function.get_call_type = _call_type
        try:
            return super().compile_extra(function)
        finally:
            types.Function.get_call_type = resolve
            if was_enabled:
                gc.enable()


def _call_type(function: Any, context: Any, kinds: Any, keywords: Any) -> Any:
    """numba would try each of an operator's definitions anew, several times for each use."""
    key = function, tuple(kinds), tuple(dict(keywords).items()), ConfigStack().top().nrt
    if key not in _call_types:
        signature = scalar_signature(function, kinds)
        _call_types[key] = signature or _resolve(function, context, kinds, keywords)
    return _call_types[key]


class _CompactCompiler(_Compiler):
    library_type = _CompactLibrary


class _CalleeCompiler(_Compiler):
    library_type = _CalleeLibrary
