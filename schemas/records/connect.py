"""Kafka Connect's and Debezium's records: their envelopes, the types that they name, and what an event does."""

import re
from base64 import b64decode
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import time
from typing import Any

import orjson

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError, too_deep
from driftline.models.inputs.values import DAY, LocalTime, Milliseconds, Unset, decimal, plain
from driftline.schemas.records.times import TIMES, USUAL_TEXT, parse_time

Convert = Callable[[Any], Any]

PAYLOAD = object()  # the one key of an opened envelope. No record's own field can be mistaken for it.
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
INSERT, UPDATE, SNAPSHOT, DELETE, TRUNCATE, MESSAGE = "c", "u", "r", "d", "t", "m"
INFINITIES = {9_223_372_036_825_200_000, -9_223_372_036_832_400_000}  # PostgreSQL's, as times of any unit
INFINITY_START = b"92233720368"  # the digits that both start with

_ROWS = ("before", "after")
_SCALE = re.compile(rb'"scale"\s*:\s*-?\d+\s*(?:,\s*"value"\s*:\s*"|\})')
_MONGODB_TYPES: dict[Any, Callable[[Any], Any]] = {
    "$oid": str,
    **dict.fromkeys(("$numberInt", "$numberLong"), int),
    **dict.fromkeys(("$numberDouble", "$numberDecimal"), float),
    "$date": lambda time: Milliseconds(parse_time(time, USUAL_TEXT) if type(time) is str else time),
}


def scaled(times: int, per: int = 1, kind: type[Milliseconds] = Milliseconds) -> Convert:
    """Converts a count of units, each of `times / per` milliseconds."""
    return lambda count: None if count in INFINITIES else kind(int(count) * times // per)


def _day(count: int) -> LocalTime | None:
    return LocalTime(count * DAY) if int(count) * DAY in TIMES else None  # beyond lies PostgreSQL's infinity


def _time_of_day(text: str) -> Any:
    if text.startswith("24:"):  # PostgreSQL's end of the day
        return Milliseconds(plain(time.fromisoformat(f"00:{text[3:]}")) or DAY)
    return plain(time.fromisoformat(text))


def _instant(text: str) -> Milliseconds | None:
    try:
        return Milliseconds(parse_time(text, USUAL_TEXT))
    except ValueError:  # PostgreSQL's "infinity", and years past 9999
        return None


def _variable_decimal(parts: dict[str, Any] | float) -> float:
    return parts if isinstance(parts, int | float) else decimal(_bytes(parts["value"]), parts["scale"])


def _bytes(value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else b64decode(value, validate=True)


# By the name that a Connect schema has in JSON, and that is `connect.name` in Avro.
NAMED_TYPES: dict[str, Convert] = {
    VARIABLE_DECIMAL: _variable_decimal,
    "org.apache.kafka.connect.data.Date": scaled(DAY),
    "org.apache.kafka.connect.data.Time": scaled(1),
    "org.apache.kafka.connect.data.Timestamp": scaled(1),
    "io.debezium.time.Date": _day,
    "io.debezium.time.IsoDate": lambda text: _instant(text.removesuffix("Z")),
    **{
        f"io.debezium.time.{unit}{kind}": scaled(1, per, LocalTime if kind == "Timestamp" else Milliseconds)
        for unit, per in (("", 1), ("Micro", 1_000), ("Nano", 1_000_000))
        for kind in ("Time", "Timestamp", "Duration")
    },
    **{f"io.debezium.time.{form}Timestamp": _instant for form in ("Zoned", "Iso")},
    **{f"io.debezium.time.{form}Time": _time_of_day for form in ("Zoned", "Iso")},
}


class Envelopes:
    """Opens `{"schema": ..., "payload": ...}`, as Connect's JsonConverter writes it by default.

    Connect writes a column's default in place of a null. A field of the name `marked` is Unset where it has that.
    """

    def __init__(self, marked: str | None = None) -> None:
        self._marked = marked
        self._recent: deque[tuple[Any, Convert]] = deque(maxlen=16)

    def open(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """An envelope as `{PAYLOAD: its converted payload}`, and any other record with no envelope."""
        schema = record.get("schema", "") if len(record) == 2 and "payload" in record else ""
        if not (schema is None or (type(schema) is dict and "type" in schema)):
            return _with_documents(record)
        payload = self._convert(schema, record["payload"])
        return {PAYLOAD: _with_documents(payload) if type(payload) is dict else payload}

    def _convert(self, schema: Any, value: Any) -> Any:
        try:
            convert = next((convert for known, convert in self._recent if known == schema), None)
            if convert is None:
                convert = _converter(schema or {}, 1, self._marked) or (lambda value: value)
                self._recent.appendleft((schema, convert))
            return None if value is None else convert(value)
        except RecursionError:
            raise too_deep() from None
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            raise BadRecordError("invalid", "the payload does not fit its Kafka Connect schema") from None


def _converter(schema: dict[str, Any], depth: int, marked: str | None = None) -> Convert | None:
    """For values of this schema that are not null. None if they need no change."""
    if depth > MAX_DEPTH:
        raise too_deep()
    name, kind = schema.get("name"), schema.get("type")
    if marked is not None and schema.get("field") == marked and "default" in schema:
        read = _converter(schema, depth) or (lambda value: value)
        return lambda value: Unset(read(value)) if value == schema["default"] else read(value)
    if name == "org.apache.kafka.connect.data.Decimal":
        scale = int(schema["parameters"]["scale"])
        # With decimal.format=NUMERIC it is a number already.
        return lambda value: decimal(_bytes(value), scale) if type(value) is str else value
    if name in NAMED_TYPES:
        return NAMED_TYPES[name]
    if kind == "bytes":
        return _bytes
    if kind == "struct":
        fields = {one["field"]: _converter(one, depth + 1, marked) for one in schema.get("fields", ())}
        if changed := [(field, convert) for field, convert in fields.items() if convert]:
            return lambda row: (
                row | {one: read(row[one]) for one, read in changed if row.get(one) is not None}
            )
    if kind == "array" and (item := _converter(schema["items"], depth + 1)):
        return lambda items: [None if one is None else item(one) for one in items]
    if kind == "map":  # which is a list of pairs, unless its keys are text
        entry = _converter(schema["values"], depth + 1) or (lambda value: value)
        return lambda pairs: {
            str(key): None if one is None else entry(one) for key, one in dict(pairs).items()
        }
    return None


def operation(event: dict[Any, Any]) -> Any:
    """The `op` of a change event, whole or flattened. None for another record."""
    if "op" in event and (
        type(event.get("source")) is dict
        or any(isinstance(event.get(name, 0), dict | None) for name in _ROWS)
    ):
        return UPDATE if event["op"] == DELETE and event.get("after") is not None else event["op"]
    return DELETE if event.get("__deleted") in ("true", True) else event.get("__op")


def may_need_schema(json_text: bytes) -> bool:
    """Whether the text may hold what `without_schema` changes."""
    return INFINITY_START in json_text or (b'"scale"' in json_text and bool(_SCALE.search(json_text)))


def without_schema(record: Any) -> Any:
    """With each VariableScaleDecimal as its number, and each infinite time as None."""

    def convert(value: Any) -> Any:
        if type(value) is dict and value.keys() == {"scale", "value"} and type(value["scale"]) is int:
            with suppress(BadRecordError, TypeError, ValueError):
                return _variable_decimal(value)
        return None if type(value) is int and value in INFINITIES else value

    return converted_inside(record, convert)


def _with_documents(event: dict[Any, Any]) -> dict[Any, Any]:
    """MongoDB's events hold their documents as Extended JSON text."""

    def typed(value: Any) -> Any:
        kind = next(iter(value)) if type(value) is dict and len(value) == 1 else None
        return _MONGODB_TYPES[kind](value[kind]) if kind in _MONGODB_TYPES else value

    if "op" not in event:
        return event
    texts = [name for name in _ROWS if type(event.get(name)) is str and event[name][:1] == "{"]
    try:
        return event | {one: converted_inside(orjson.loads(event[one]), typed) for one in texts}
    except (OverflowError, TypeError, ValueError):
        raise BadRecordError("invalid", "the change event's document is not MongoDB's JSON") from None


def converted_inside(node: Any, convert: Convert, depth: int = 0) -> Any:
    """A copy in which every value inside has been converted, the innermost first."""
    if depth > MAX_DEPTH or type(node) not in (dict, list):
        return node
    if type(node) is list:
        return [convert(converted_inside(item, convert, depth + 1)) for item in node]
    return {name: convert(converted_inside(inner, convert, depth + 1)) for name, inner in node.items()}
