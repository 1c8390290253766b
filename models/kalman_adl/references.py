"""Passing a large named tuple from kernel to kernel by reference.

numba passes a tuple as all of its members, and an array as seven numbers or more. For the whole model that is
hundreds of arguments to each call, which are slow to run and very slow to compile. A reference has the same
attributes as its tuple, and is one pointer. An attribute that is a named tuple is given as a reference too.
"""

from typing import Any, TypeVar

from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates
from xxhash import xxh64_hexdigest

Members = TypeVar("Members", bound=tuple[Any, ...])


def by_reference(members: Members) -> Members:
    """In a kernel, a reference that is valid until the kernel returns."""
    return members


class _ReferenceType(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        # The name goes into that of every function that takes the type, so it is kept short.
        super().__init__(f"{target.instance_class.__name__}_{xxh64_hexdigest(target.name.encode())}")


@extending.register_model(_ReferenceType)
class _Pointer(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())

    def from_argument(self, builder: Any, pointer: Any) -> Any:
        """No write to an array changes the tuple. Unless told so, the compiler reads it anew after each."""
        pointer.add_attribute("noalias")
        return pointer


extending.type_callable(by_reference)(lambda _: lambda members: _ReferenceType(members))
extending.lower_builtin(by_reference, types.BaseNamedTuple)(
    lambda _, builder, __, values: cgutils.alloca_once_value(builder, values[0])
)


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):  # type: ignore[misc]
    key = _ReferenceType

    def generic_resolve(self, kind: Any, name: str) -> Any:
        member = dict(zip(kind.target.fields, kind.target.types, strict=True)).get(name)
        return _ReferenceType(member) if isinstance(member, types.BaseNamedTuple) else member


@extending.lower_getattr_generic(_ReferenceType)  # type: ignore[untyped-decorator]
def _load_member(context: Any, builder: Any, kind: Any, pointer: Any, name: str) -> Any:
    place = kind.target.fields.index(name)
    member = cgutils.gep_inbounds(builder, pointer, 0, place)
    return member if isinstance(kind.target.types[place], types.BaseNamedTuple) else builder.load(member)
