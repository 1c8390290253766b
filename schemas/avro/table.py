"""Reads a batch of messages of one Avro schema into columns, in a compiled loop.

It takes schemas of nested records, scalars and unions with null, which is what tables have. Any other schema, and
any batch with a message that is not plainly valid, is left to fastavro.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from fastavro.read import LOGICAL_READERS

from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.rows import starts_of
from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.numeric.jit import inlined, outer_kernel
from driftline.schemas.byte_strings import Bytes
from driftline.schemas.records.table import Table

_RECORD, _LONG, _DOUBLE, _FLOAT, _BOOLEAN, _SIZED = range(6)
_KINDS = {
    **dict.fromkeys(("int", "long"), _LONG),
    **dict.fromkeys(("string", "bytes"), _SIZED),
    "record": _RECORD,
    "double": _DOUBLE,
    "float": _FLOAT,
    "boolean": _BOOLEAN,
}
_BITS = {"float": np.float32, "double": np.float64}
# A step reads one field. If it is a union with null, that branch's index is given, and the step after the field.
_KIND, _NULL_BRANCH, _AFTER = range(3)
_MAX_STEPS = 512


class UnsupportedSchemaError(Exception):
    pass


class TableReader:
    def __init__(self, schema: Any) -> None:
        """`schema` is a result of `Rewriter`. Raises UnsupportedSchemaError."""
        self._named: dict[str, Any] = {}
        self._steps: list[list[int]] = []
        self._scalars: list[tuple[int, dict[str, Any]]] = []  # each column's step and schema
        self._shape = self._add(schema)
        if not isinstance(self._shape, dict) or isinstance(schema, list):
            raise UnsupportedSchemaError

    def read(self, messages: list[bytes], start: int, record: Callable[[int], Any]) -> Table | None:
        """Each message's record is from `start` on. `record` reads one whole."""
        data = b"".join(messages)
        bounds = starts_of(np.fromiter(map(len, messages), np.int64, len(messages)))
        values, stops = np.zeros((2, len(self._steps), len(messages)), np.int64)
        steps, present = np.array(self._steps), np.zeros(values.shape, np.bool_)
        if not _read(np.frombuffer(data, np.uint8), bounds, start, steps, values, stops, present):
            return None
        try:
            columns = [
                _column(data, schema, values[at], stops[at], present[at]) for at, schema in self._scalars
            ]
        except (BadRecordError, EOFError, LookupError, OverflowError, TypeError, ValueError):
            return None
        return Table(self._shape, columns, set(range(len(columns))), set(), len(messages), record)

    def _add(self, schema: Any) -> Any:
        """Appends the steps of a field, and gives its part of the table's shape."""
        null_branch = -1
        if isinstance(schema, list):
            if len(schema) != 2 or schema.count("null") != 1:
                raise UnsupportedSchemaError
            null_branch = schema.index("null")
            schema = schema[1 - null_branch]
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        kind = _KINDS.get(schema["type"]) if isinstance(schema, dict) else None
        if kind is None or (kind == _RECORD and "logicalType" in schema) or len(self._steps) == _MAX_STEPS:
            raise UnsupportedSchemaError
        step = [kind, null_branch, 0]
        self._steps.append(step)
        part: Any = len(self._scalars)
        if kind == _RECORD:
            self._named[schema["name"]] = schema
            part = {field["name"]: self._add(field["type"]) for field in schema["fields"]}
        else:
            self._scalars.append((len(self._steps) - 1, schema))
        step[_AFTER] = len(self._steps)
        return part


def _column(data: bytes, schema: dict[str, Any], values: Ints, stops: Ints, present: Flags) -> list[Any]:
    kind, values = schema["type"], values[present]
    if kind == "float":
        values = values.astype(np.uint32)
    items = (values != 0 if kind == "boolean" else values.view(_BITS.get(kind, np.int64))).tolist()
    if kind in ("string", "bytes"):
        items = [data[start:stop] for start, stop in zip(items, stops[present].tolist(), strict=True)]
        items = list(map(bytes.decode, items)) if kind == "string" else items
    if "logicalType" in schema:
        convert = LOGICAL_READERS[f"{kind}-{schema['logicalType']}"]
        items = [convert(item, schema, None) for item in items]
    if len(items) == len(present):
        return list(items)
    column = np.empty(len(present), object)
    column[present] = np.fromiter(items, object, len(items))
    return column.tolist()


@inlined
def read_long(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number, and the position after it, which is past `end` if it is cut short."""
    bits = shift = 0
    while at < end and shift < 63:
        bits |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return (bits >> 1) ^ -(bits & 1), at
    return 0, end + 1


@outer_kernel
def _read(
    data: Bytes, bounds: Ints, start: int, steps: Ints, values: Ints, stops: Ints, present: Flags
) -> bool:
    """Gives each step's bits in `values`, or where its bytes start and stop. False if a message is not valid."""
    for message in range(len(bounds) - 1):
        at, end, step = bounds[message] + start, bounds[message + 1], 0
        while step < len(steps):
            kind, value = steps[step, _KIND], 0
            if steps[step, _NULL_BRANCH] >= 0:
                branch, at = read_long(data, at, end)
                if branch == steps[step, _NULL_BRANCH]:
                    step = steps[step, _AFTER]
                    continue
                if branch != 1 - steps[step, _NULL_BRANCH]:
                    return False
            if kind == _LONG:
                value, at = read_long(data, at, end)
            elif kind == _SIZED:
                size, value = read_long(data, at, end)
                at = stops[step, message] = value + size if 0 <= size <= end else end + 1
            elif kind != _RECORD:
                size = 8 if kind == _DOUBLE else 4 if kind == _FLOAT else 1
                for byte in range(min(size, end - at)):
                    value |= (data[at + byte] & 0xFF) << 8 * byte
                at += size
            values[step, message], present[step, message] = value, True
            step += 1
        if at != end:
            return False
    return True
