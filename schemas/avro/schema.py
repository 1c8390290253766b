"""One Avro schema, prepared so that fastavro can read untrusted bytes with it.

fastavro believes what it reads: an array that claims 2**60 items of no size fills the memory, and a recursive
record can overflow the C stack. So it reads with a rewritten schema, in which every value takes a byte or
more and nesting ends. Logical types are rewritten too, to come back as plain numbers and text.
"""

import json
from collections.abc import Callable, Iterable
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import Any, NoReturn
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.schema import fingerprint, to_parsing_canonical_form

from driftline.schemas.limits import MAX_DEPTH, BadMessageError, too_deep

SINGLE_OBJECT = b"\xc3\x01"
_MAX_DECIMAL_BYTES = 64


class Milliseconds(int):
    """A time or a duration whose schema gave its unit."""


def _scaled(times: int, per: int = 1) -> Callable[..., Milliseconds]:
    return lambda count, *_: Milliseconds(count * times // per)


def _decimal(data: bytes, schema: dict[str, Any], _: object) -> float | int:
    if len(data) > _MAX_DECIMAL_BYTES:
        raise BadMessageError("over_limit", f"a decimal of more than {_MAX_DECIMAL_BYTES} bytes")
    unscaled, scale = int.from_bytes(data, signed=True), schema.get("scale", 0)
    return unscaled / 10**scale if scale else unscaled


def _duration(data: bytes, *_: object) -> Milliseconds:
    months, days, milliseconds = (int.from_bytes(data[at : at + 4], "little") for at in (0, 4, 8))
    return Milliseconds((30 * months + days) * 86_400_000 + milliseconds)


def _refuse_depth(*_: object) -> NoReturn:
    raise too_deep()


def _refuse_nothing(*_: object) -> NoReturn:
    raise BadMessageError("over_limit", "an array of items that have no size")


_LOGICAL: dict[tuple[str, str], Callable[..., Any]] = {
    ("int", "date"): _scaled(86_400_000),
    ("int", "time-millis"): _scaled(1),
    ("long", "time-micros"): _scaled(1, 1_000),
    **{
        ("long", f"{zone}timestamp-{unit}"): _scaled(1, per)
        for zone in ("", "local-")
        for unit, per in (("millis", 1), ("micros", 1_000), ("nanos", 1_000_000))
    },
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("fixed", "duration"): _duration,
    ("fixed", "uuid"): lambda data, *_: str(UUID(bytes=data)),
    ("null", "too-deep"): _refuse_depth,
    ("null", "sizeless"): _refuse_nothing,
}
# Under names of their own, so that other users of fastavro in this process see no change.
LOGICAL_READERS.update({f"{kind}-driftline-{name}": read for (kind, name), read in _LOGICAL.items()})


class AvroSchema:
    def __init__(self, text: str, references: Iterable[str] = ()) -> None:
        """`references` define the names that `text` uses, dependencies first. Raises ValueError."""
        self.text = text
        named: dict[str, Any] = {}
        try:
            for source in (*references, text):
                self._parsed = fastavro.parse_schema(json.loads(source), named)
            self._bounded = fastavro.parse_schema(_Rewriter(named).rewrite(self._parsed, 0))
            canonical = to_parsing_canonical_form(self._parsed)
        except Exception as error:  # fastavro raises many kinds
            raise ValueError(f"not an Avro schema ({type(error).__name__}: {error})") from None
        self.header = SINGLE_OBJECT + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))

    def reads_like(self, other: "AvroSchema") -> bool:
        return self._bounded == other._bounded

    def read(self, message: bytes, start: int) -> Any:
        source = BytesIO(message)
        source.seek(start)
        try:
            record = fastavro.schemaless_reader(source, self._bounded)
        except (EOFError, IndexError, OverflowError, ValueError):
            raise BadMessageError("malformed", "cut short, or not written with its Avro schema") from None
        if left := len(message) - source.tell():
            raise BadMessageError("malformed", f"{left} byte(s) follow the Avro record")
        return record

    def write(self, header: bytes, record: dict[str, Any]) -> bytes:
        sink = BytesIO()
        fastavro.schemaless_writer(sink, self._parsed, record)
        return header + sink.getvalue()


@cache
def own_schema(role: str) -> AvroSchema:
    return AvroSchema((files("driftline.schemas") / f"{role}.avsc").read_text(encoding="utf-8"))


class _Rewriter:
    """Gives each named type a copy for each depth, and turns whatever takes no bytes into "null"."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._copies: dict[str, str] = {}

    def rewrite(self, schema: Any, depth: int) -> Any:
        if isinstance(schema, list):
            return [self.rewrite(branch, depth) for branch in schema]
        if isinstance(schema, str):
            return self.rewrite(self._named[schema], depth) if schema in self._named else schema
        kind = schema["type"]
        if kind in ("record", "error", "array", "map") and depth >= MAX_DEPTH:
            return {"type": "null", "logicalType": "driftline-too-deep"}
        if kind == "map":
            return {"type": kind, "values": self.rewrite(schema["values"], depth + 1)}
        if kind == "array":
            items = self.rewrite(schema["items"], depth + 1)
            sizeless = {"type": "null", "logicalType": "driftline-sizeless"}
            return {"type": kind, "items": sizeless if items == "null" else items}
        if kind in ("record", "error", "enum", "fixed"):
            return self._named_type(schema, depth)
        return {"type": kind, **logical} if (logical := _logical_type(schema)) else kind

    def _named_type(self, schema: dict[str, Any], depth: int) -> Any:
        name = f"{schema['name'].replace('.', '__')}_{depth}"
        if name in self._copies:
            return self._copies[name]
        copy: dict[str, Any] = {key: schema[key] for key in ("type", "symbols", "size") if key in schema}
        if "fields" in schema:
            types = ((field["name"], self.rewrite(field["type"], depth + 1)) for field in schema["fields"])
            copy["fields"] = [{"name": field, "type": kind} for field, kind in types if kind != "null"]
        has_size = copy.get("fields") or copy.get("size") or schema["type"] == "enum"
        self._copies[name] = name if has_size else "null"
        return {"name": name, **copy, **_logical_type(schema)} if has_size else "null"


def _logical_type(schema: dict[str, Any]) -> dict[str, Any]:
    if (schema["type"], schema.get("logicalType")) not in _LOGICAL:
        return {}
    return {"logicalType": f"driftline-{schema['logicalType']}", "scale": schema.get("scale", 0)}
