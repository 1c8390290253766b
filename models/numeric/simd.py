"""Sixteen float32 lanes as one value in a kernel. LLVM splits it to suit the processor.

The learners' loops are a few dozen numbers long. Vectorised by the compiler, they spend more on their checks
and remainders than on their sums. So the hot ones are written in vectors, over arrays that are `padded`.

Vectors take + - * /, and a number stands for a vector of it. Each function's body here says what it means;
a kernel gets the instructions given beside it instead.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.lowering import element_address

WIDTH = 16

Vector = Any
Function = TypeVar("Function", bound=Callable[..., Any])

_FLOATS, _INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("vector")
extending.register_model(_VectorType)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _FLOATS)
)


@extending.lower_cast(types.Number, _VectorType)  # type: ignore[untyped-decorator]
def _broadcast(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
    number = context.cast(builder, number, kind, types.float32)
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _define(function: Any, typer: Callable[..., Any], lowering: Callable[..., Any], *kinds: Any) -> None:
    """Teach numba a function. `typer` gives its signature for given argument types, or None."""
    attributes = {"key": function, "generic": lambda _, arguments, keywords: typer(*arguments)}
    templates.infer_global(
        function, types.Function(type("Typing", (templates.AbstractTemplate,), attributes))
    )
    extending.lower_builtin(function, *kinds)(lowering)


def _as(build: Callable[..., Any], arity: int, result: Any = _VECTOR) -> Callable[[Function], Function]:
    """Compile a function of vectors to `build(builder, *vectors)`."""

    def define(function: Function) -> Function:
        def typer(*kinds: Any) -> Any:
            is_ours = _VECTOR in kinds or function.__module__ == __name__
            fits = all(isinstance(kind, _VectorType | types.Number) for kind in kinds)
            return result(*[_VECTOR] * arity) if is_ours and fits else None

        _define(function, typer, lambda _, builder, __, values: build(builder, *values), *[_VECTOR] * arity)
        return function

    return define


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _in_place in ("", "i"):
        _as(_instruction(_code), 2)(getattr(operator, _in_place + _name))


def _choose(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


def _folding(combine: Callable[..., Any]) -> Callable[..., Any]:
    """Halves against halves, in an order that is the same on every processor."""

    def build(builder: Any, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            swapped = builder.shuffle_vector(vector, vector, _INTS([lane ^ half for lane in range(WIDTH)]))
            vector = combine(builder, vector, swapped)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return build


def _sqrt(builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v16f32"), [vector])


def _exponent(builder: Any, vector: Any) -> Any:
    biased = builder.lshr(builder.bitcast(vector, _INTS), _INTS(23))
    return builder.sitofp(builder.sub(biased, _INTS(127)), _FLOATS)


def _mantissa(builder: Any, vector: Any) -> Any:
    fraction = builder.and_(builder.bitcast(vector, _INTS), _INTS((1 << 23) - 1))
    return builder.bitcast(builder.or_(fraction, _INTS(127 << 23)), _FLOATS)


def _permute(builder: Any, vector: Any, places: Any) -> Any:
    """LLVM makes one instruction of these, where the processor has it, unless it lifts `places` out of a loop."""
    places, picked = builder.and_(builder.fptosi(places, _INTS), _INTS(WIDTH - 1)), _FLOATS(None)
    for lane in map(ir.IntType(32), range(WIDTH)):
        number = builder.extract_element(vector, builder.extract_element(places, lane))
        picked = builder.insert_element(picked, number, lane)
    return picked


@_as(lambda builder, vector: vector, 1)
def broadcast(number: float) -> Vector:
    return np.full(WIDTH, number, np.float32)


@_as(_choose, 4)
def where_less(a: Vector, b: Vector, if_less: Vector, otherwise: Vector) -> Vector:
    return np.where(a < b, if_less, otherwise)


@_as(lambda builder, a, b: _choose(builder, a, b, a, b), 2)
def minimum(a: Vector, b: Vector) -> Vector:
    return np.minimum(a, b)


@_as(lambda builder, a, b: _choose(builder, b, a, a, b), 2)
def maximum(a: Vector, b: Vector) -> Vector:
    return np.maximum(a, b)


@_as(_folding(_instruction("fadd")), 1, types.float32)
def lane_sum(vector: Vector) -> float:
    return float(vector.sum())


@_as(_folding(lambda builder, a, b: _choose(builder, a, b, a, b)), 1, types.float32)
def lane_min(vector: Vector) -> float:
    return float(vector.min())


@_as(_permute, 2)
def permute(vector: Vector, places: Vector) -> Vector:
    """The vector's lanes at these places, modulo its width."""
    return vector[places.astype(np.int32) % WIDTH]


@_as(_sqrt, 1)
def sqrt(vector: Vector) -> Vector:
    return np.sqrt(vector)


@_as(_exponent, 1)
def exponent(positive: Vector) -> Vector:
    return np.frexp(positive)[1] - 1


@_as(_mantissa, 1)
def mantissa(positive: Vector) -> Vector:
    return 2 * np.frexp(positive)[0]


def load(array: Floats32, *index: int) -> Vector:
    """The lanes from `index` on, along the last axis. Only numba's checked mode checks that all are there."""
    return array[index[:-1]][index[-1] : index[-1] + WIDTH].copy()


def store(vector: Vector, array: Floats32, *index: int) -> None:
    array[index[:-1]][index[-1] : index[-1] + WIDTH] = vector


def prefetch(array: Any, index: int) -> None:
    """Start to bring `array[index]` into the processor's cache. Any index is safe."""


def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, byte, flag = (
        context.make_array(signature.args[0])(context, builder, values[0]),
        ir.IntType(8),
        ir.IntType(32),
    )
    offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
    address = builder.gep(builder.bitcast(array.data, byte.as_pointer()), [offset])
    kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, flag(0), flag(3), flag(1)])  # for reading, into every level, as data
    return context.get_dummy_value()


def _place(array: Any, *index: Any) -> list[Any]:
    if (array.dtype, array.layout, array.ndim) != (types.float32, "C", len(index)):
        raise TypeError(f"Vectors need a contiguous float32 array and a whole index, not {array}, {index}.")
    return [array, *[types.intp] * len(index)]


def _address(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    if context.enable_boundscheck:
        last_lane = [*index[:-1], builder.add(index[-1], index[-1].type(WIDTH - 1))]
        element_address(context, builder, kind, array, last_lane, wraps=False)
    pointer = element_address(context, builder, kind, array, index, wraps=False)
    return builder.bitcast(pointer, _FLOATS.as_pointer())


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature.args[0], *values), align=4)


def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[0], _address(context, builder, signature.args[1], *values[1:]), align=4)
    return context.get_dummy_value()


_define(prefetch, lambda array, _: types.none(array, types.intp), _prefetch, types.Array, types.intp)
_define(load, lambda *place: _VECTOR(*_place(*place)), _load, types.VarArg(types.Any))
_define(store, lambda _, *place: types.none(_VECTOR, *_place(*place)), _store, types.VarArg(types.Any))
