"""Rewrites a writer's schema into one that fastavro can read untrusted bytes with.

fastavro believes what it reads: an array of a few bytes can claim millions of items of no size, and a recursive
record can overflow the C stack. In the rewritten schema every value takes a byte or more, and nesting ends.
Logical types come back as plain numbers and text. Only what decides the bytes is kept, so a fault elsewhere,
such as a bad default, does no harm.
"""

from collections.abc import Callable
from io import BytesIO
from typing import Any, NoReturn
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError, too_deep
from driftline.models.inputs.values import DAY, LocalTime, Milliseconds, decimal
from driftline.schemas.records.connect import NAMED_TYPES, VARIABLE_DECIMAL, scaled
from driftline.schemas.records.paths import Renamed

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED = ("record", "error", "enum", "fixed")


def _big_decimal(data: bytes) -> float:
    """The bytes hold Avro of their own: the unscaled value, and then the scale."""
    source = BytesIO(data)
    unscaled: Any = fastavro.schemaless_reader(source, "bytes")
    scale: Any = fastavro.schemaless_reader(source, "int")
    return decimal(unscaled, scale)


def _duration(data: bytes) -> Milliseconds:
    months, days, milliseconds = (int.from_bytes(data[at : at + 4], "little") for at in (0, 4, 8))
    return Milliseconds((30 * months + days) * DAY + milliseconds)


def _refuse_depth(_: object) -> NoReturn:
    raise too_deep()


def _refuse_nothing(_: object) -> NoReturn:
    raise BadRecordError("over_limit", "an array of items that have no size")


_LOGICAL: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("int", "date"): scaled(DAY, 1, LocalTime),
    ("int", "time-millis"): Milliseconds,
    ("long", "time-micros"): scaled(1, 1_000),
    **{
        ("long", f"{zone}timestamp-{unit}"): scaled(1, per, kind)
        for zone, kind in (("", Milliseconds), ("local-", LocalTime))
        for unit, per in (("millis", 1), ("micros", 10**3), ("nanos", 10**6))
    },
    ("long", "timestamp-millis"): Milliseconds,  # the commonest, so with no arithmetic
    ("bytes", "big-decimal"): _big_decimal,
    ("fixed", "duration"): _duration,
    ("fixed", "uuid"): lambda data: str(UUID(bytes=data)),
    ("null", "too-deep"): _refuse_depth,
    ("boolean", "sizeless"): _refuse_nothing,
    ("record", VARIABLE_DECIMAL): NAMED_TYPES[VARIABLE_DECIMAL],
    **{
        (kind, name): convert
        for name, convert in NAMED_TYPES.items()
        for kind in (("string",) if "Zoned" in name or "Iso" in name else ("int", "long", "double"))
        if name != VARIABLE_DECIMAL
    },
}


def _decimal(data: bytes, schema: Any, _: object) -> float:
    return decimal(data, schema["scale"])


def _enum(index: int, schema: Any, _: object) -> Any:
    if index < 0:
        raise IndexError(index)
    return schema["texts"][index]


def _of_value(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda value, _writer_schema, _reader_schema: convert(value)


# Under names of their own, so that other users of fastavro in this process see no change.
LOGICAL_READERS.update(
    {f"{kind}-driftline-{name}": _of_value(convert) for (kind, name), convert in _LOGICAL.items()}
    | {"bytes-driftline-decimal": _decimal, "fixed-driftline-decimal": _decimal, "int-driftline-enum": _enum}
)


class Rewriter:
    """Gives each named type a copy for each depth, and turns whatever takes no bytes into "null"."""

    def __init__(self) -> None:
        self._named: dict[str, dict[str, Any]] = {}
        self._copies: dict[tuple[str, int], str] = {}

    def define(self, schema: Any, namespace: str = "") -> None:
        """Learns the named types that a schema defines."""
        if isinstance(schema, list):
            for branch in schema:
                self.define(branch, namespace)
        elif isinstance(schema, dict):
            kind = schema["type"]
            if kind in _NAMED:
                name = _full_name(schema, namespace)
                self._named[name], namespace = schema | {"name": name}, name.rpartition(".")[0]
            fields = [field["type"] for field in schema["fields"]] if kind in ("record", "error") else []
            self.define([kind, schema.get("items"), schema.get("values"), *fields], namespace)

    def rewrite(self, schema: Any, namespace: str = "", depth: int = 0) -> Any:
        if isinstance(schema, list):
            return [self.rewrite(branch, namespace, depth) for branch in schema]
        if schema in _PRIMITIVES:
            return schema
        if isinstance(schema, str):
            name = f"{namespace}.{schema}" if f"{namespace}.{schema}" in self._named else schema
            if name not in self._named:
                raise ValueError(f"the type {schema!r} is not defined")
            return self._named_type(name, depth)
        kind = schema["type"]
        if kind in _NAMED:
            return self._named_type(_full_name(schema, namespace), depth)
        if kind in ("array", "map") and depth >= MAX_DEPTH:
            return _refusal("too-deep")
        if kind == "map":
            return {"type": kind, "values": self.rewrite(schema["values"], namespace, depth + 1)}
        if kind == "array":
            items = self.rewrite(schema["items"], namespace, depth + 1)
            # As "null", a high count would meet fastavro's own limit, whose error looks like a malformed message.
            return {"type": kind, "items": _refusal("sizeless", "boolean") if items == "null" else items}
        if kind in _PRIMITIVES and (logical := _logical_type(schema)):
            return {"type": kind, **logical}
        return self.rewrite(kind, namespace, depth)

    def _named_type(self, full_name: str, depth: int) -> Any:
        schema = self._named[full_name]
        kind = "record" if schema["type"] == "error" else schema["type"]
        if kind == "enum":  # as the number that it is, because fastavro refuses symbols such as "in-store"
            return {
                "type": "int",
                "logicalType": "driftline-enum",
                "texts": list(map(str, schema["symbols"])),
            }
        if kind == "record" and depth >= MAX_DEPTH:
            return _refusal("too-deep")
        if (full_name, depth) in self._copies:
            return self._copies[full_name, depth]
        body: dict[str, Any]
        if kind == "fixed":
            body = {"size": int(schema["size"])}
        else:
            namespace = full_name.rpartition(".")[0]
            taken = {str(one["name"]) for one in schema["fields"]}
            types = (
                (_field_name(one, taken), self.rewrite(one["type"], namespace, depth + 1))
                for one in schema["fields"]
            )
            body = {"fields": [{"name": name, "type": type} for name, type in types if type != "null"]}
        if not any(body.values()):
            self._copies[full_name, depth] = "null"
            return "null"
        name = self._copies[full_name, depth] = f"Type{len(self._copies)}"
        return {"type": kind, "name": name, **body, **_logical_type(schema)}


def _field_name(field: dict[str, Any], taken: set[str]) -> str:
    """An alias that is another field's name belongs to that field."""
    given = field.get("aliases")
    aliases = [one for one in given if type(one) is str and one not in taken] if type(given) is list else []
    if not aliases:
        return str(field["name"])
    name = Renamed(field["name"])
    name.aliases = tuple(aliases)
    return name


def _full_name(schema: dict[str, Any], enclosing: str) -> str:
    name: str = schema["name"]
    namespace = schema.get("namespace", enclosing)
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _refusal(name: str, kind: str = "null") -> dict[str, str]:
    return {"type": kind, "logicalType": f"driftline-{name}"}


def _logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Empty for a logical type that is unknown or invalid, which Avro says to ignore."""
    kind, logical = schema["type"], schema.get("logicalType")
    if logical == "decimal" and kind in ("bytes", "fixed"):
        scale = schema.get("scale", 0)
        precision = schema.get("precision", scale or 1)
        is_valid = type(scale) is int and type(precision) is int and 0 <= scale <= precision > 0
        return {"logicalType": "driftline-decimal", "scale": scale} if is_valid else {}
    if kind == "fixed" and schema["size"] != {"uuid": 16, "duration": 12}.get(str(logical)):
        return {}
    names = (str(logical), str(schema.get("connect.name")), schema.get("name", ""))
    return next(({"logicalType": f"driftline-{name}"} for name in names if (kind, name) in _LOGICAL), {})
