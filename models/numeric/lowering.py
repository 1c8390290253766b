"""A shorter translation to LLVM's language of what kernels do most: indexing, `len`, `range`, `min` and `max`.

numba copies an array's whole description to the stack for each use, and LLVM takes all that out again. Writing and
removing those instructions is most of the time of compiling. The meaning here is the same as numba's.
"""

import operator
from collections import Counter
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, compiler_machinery, lowering, typed_passes
from numba.core.ir import Assign
from numba.core.registry import cpu_target
from numba.cpython.builtins import do_minmax
from numba.np.arrayobj import load_item, store_item

_DATA, _SHAPE, _STRIDES = 4, 5, 6  # in numba's description of an array
_RANGE, _INDEX = types.range_state64_type, ir.IntType(64)
_SCALAR = types.Integer | types.Float | types.Boolean


def scalar_signature(callee: Any, kinds: tuple[Any, ...]) -> Any:
    """Of `min`, `max` or `int` on numbers, for which numba would compile a function each time. Else None."""
    function, kinds = callee.typing_key, tuple(map(types.unliteral, kinds))
    if not all(isinstance(kind, _SCALAR) for kind in kinds):
        return None
    if function is int and len(kinds) == 1:
        kind = kinds[0] if isinstance(kinds[0], types.Integer) else types.intp
    elif function in (min, max) and len(kinds) > 1:
        kind = cpu_target.typing_context.unify_types(*kinds)
    else:
        return None
    callee._impl_keys[kinds] = __name__, function
    return kind(*kinds)


def _choosing(order: Any) -> Any:
    def choose(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = do_minmax(context, builder, signature.args, values, order)
        return context.cast(
            builder, chosen, context.typing_context.unify_types(*signature.args), signature.return_type
        )

    return choose


for _function, _order in (min, operator.lt), (max, operator.gt), (int, None):
    extending.lower_builtin((__name__, _function), types.VarArg(types.Any))(_choosing(_order))


def element_address(context: Any, builder: Any, kind: Any, array: Any, index: Any, wraps: bool) -> Any:
    """With `wraps`, a negative index counts from the end."""
    shape, strides = (
        [builder.extract_value(array, [part, axis]) for axis in range(kind.ndim)] if is_used else None
        for part, is_used in ((_SHAPE, True), (_STRIDES, kind.layout == "A"))
    )
    data, checked = builder.extract_value(array, _DATA), bool(context.enable_boundscheck)
    return cgutils.get_item_pointer2(
        context, builder, data, shape, strides, kind.layout, index, wraps, checked
    )


class _Lower(lowering.Lower):  # type: ignore[misc]
    def _find_singly_assigned_variable(self) -> None:
        """Without counts of references, any variable that is assigned once needs no place on the stack."""
        if self.context.enable_nrt:
            super()._find_singly_assigned_variable()
            return
        assignments, used_early = Counter[str](), set()
        for _, block in sorted(self.blocks.items()):
            for statement in block.body:
                target = statement.target if isinstance(statement, Assign) else None
                used_early |= {
                    v.name for v in statement.list_vars() if v is not target and v.name not in assignments
                }
                if target:
                    assignments[target.name] += 1
        self._singly_assigned_vars = {name for name, count in assignments.items() if count == 1} - used_early
        self._blk_local_varmap: dict[str, Any] = {}

    def _element(self, array: Any, index: Any) -> Any:
        """The address of one element, or None if this is any other indexing."""
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_kind, types.BaseTuple)
        kinds = list(index_kind) if is_tuple else [index_kind]
        if type(kind) is not types.Array or kind.ndim != len(kinds):
            return None
        if not all(isinstance(one, types.Integer) for one in kinds):
            return None
        whole = self.loadvar(index.name)
        places = cgutils.unpack_tuple(self.builder, whole) if is_tuple else [whole]
        places = [
            self.context.cast(self.builder, *pair, types.intp) for pair in zip(places, kinds, strict=True)
        ]
        wraps = any(one.signed and getattr(one, "literal_value", -1) < 0 for one in kinds)
        return element_address(self.context, self.builder, kind, self.loadvar(array.name), places, wraps)

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (address := self._element(array, index)) is None:
            return super().lower_getitem(result, expression, array, index, signature)
        kind = self.typeof(array.name)
        return self.context.cast(
            self.builder, load_item(self.context, self.builder, kind, address), kind.dtype, result
        )

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (address := self._element(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        kind = self.typeof(array.name)
        return store_item(self.context, self.builder, kind, self._cast_var(value, kind.dtype), address)

    def lower_call(self, result: Any, call: Any) -> Any:
        function, builder = getattr(self.typeof(call.func.name), "typing_key", None), self.builder
        kinds = tuple(self.typeof(argument.name) for argument in call.args)
        if function is len and type(kinds[0]) is types.Array:
            return self._cast(
                builder.extract_value(self.loadvar(call.args[0].name), [_SHAPE, 0]), types.intp, result
            )
        if function is range and result == _RANGE:
            ends = [self._cast_var(argument, types.intp) for argument in call.args]
            ends = [_INDEX(0), *ends] if len(ends) == 1 else ends
            return cgutils.make_anonymous_struct(builder, [*ends, _INDEX(1)][:3])
        return super().lower_call(result, call)

    def lower_expr(self, result: Any, expression: Any) -> Any:
        op, builder = expression.op, self.builder
        if op not in ("getattr", "getiter", "iternext", "pair_first", "pair_second"):
            return super().lower_expr(result, expression)
        kind, name = self.typeof(expression.value.name), expression.value.name
        if op == "getattr" and type(kind) is types.Array and expression.attr == "shape":
            return builder.extract_value(self.loadvar(name), _SHAPE)
        if op == "getiter" and kind == _RANGE:
            start, stop, step = (builder.extract_value(self.loadvar(name), part) for part in range(3))
            place = cgutils.alloca_once_value(builder, start)
            return cgutils.make_anonymous_struct(builder, [place, stop, step, place])
        if op == "iternext" and kind == _RANGE.iterator_type:
            place, stop, step = (builder.extract_value(self.loadvar(name), part) for part in range(3))
            number, rises = builder.load(place), builder.icmp_signed(">", step, _INDEX(0))
            builder.store(builder.add(number, step, flags=["nsw"]), place)
            is_within = builder.select(rises, *(builder.icmp_signed(sign, number, stop) for sign in "<>"))
            return cgutils.make_anonymous_struct(builder, [number, is_within])
        if op.startswith("pair") and isinstance(kind.first_type, _SCALAR):
            return builder.extract_value(self.loadvar(name), int(op == "pair_second"))
        return super().lower_expr(result, expression)

    def _cast(self, value: Any, kind: Any, wanted: Any) -> Any:
        return self.context.cast(self.builder, value, kind, wanted)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "driftline_lowering", _Lower
