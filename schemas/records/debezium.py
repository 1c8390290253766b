"""Debezium's change events: what each one does, and the values that need a meaning where no schema gives it."""

import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError
from driftline.models.inputs.values import Milliseconds, decimal
from driftline.schemas.records.times import USUAL_TEXT, parse_time

INSERT, UPDATE, SNAPSHOT, DELETE, TRUNCATE, MESSAGE = "c", "u", "r", "d", "t", "m"
INFINITIES = (
    9_223_372_036_825_200_000,
    -9_223_372_036_832_400_000,
)  # PostgreSQL's, in a timestamp of any unit

_ROWS = ("before", "after")
_SCALE = re.compile(rb'"scale"\s*:\s*-?\d+\s*(?:,\s*"value"\s*:\s*"|\})')
_MONGODB_TYPES: dict[Any, Callable[[Any], Any]] = {
    "$oid": str,
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": float,
    "$numberDecimal": float,
    "$date": lambda time: Milliseconds(parse_time(time, USUAL_TEXT) if type(time) is str else time),
}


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
    return b"92233720368" in json_text or (b'"scale"' in json_text and bool(_SCALE.search(json_text)))


def without_schema(value: Any, depth: int = 0) -> Any:
    """With each VariableScaleDecimal as its number, and each infinite time as None."""
    if depth > MAX_DEPTH or type(value) not in (dict, list):
        return None if type(value) is int and value in INFINITIES else value
    if type(value) is list:
        return [without_schema(item, depth + 1) for item in value]
    if depth and len(value) == 2 and type(value.get("scale")) is int and type(value.get("value")) is str:
        with suppress(BadRecordError, ValueError):
            return decimal(b64decode(value["value"], validate=True), value["scale"])
    return {name: without_schema(inner, depth + 1) for name, inner in value.items()}


def with_documents(event: dict[Any, Any]) -> dict[Any, Any]:
    """MongoDB's events hold their documents as Extended JSON text."""
    if "op" not in event:
        return event
    texts = {name: text for name in _ROWS if type(text := event.get(name)) is str and text[:1] == "{"}
    try:
        return event | {name: _typed(orjson.loads(text), 1) for name, text in texts.items()}
    except (OverflowError, TypeError, ValueError):
        raise BadRecordError("invalid", "the change event's document is not MongoDB's JSON") from None


def _typed(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH or type(value) not in (dict, list):
        return value
    if type(value) is list:
        return [_typed(item, depth + 1) for item in value]
    value = {name: _typed(inner, depth + 1) for name, inner in value.items()}
    kind = next(iter(value), None)
    return _MONGODB_TYPES[kind](value[kind]) if len(value) == 1 and kind in _MONGODB_TYPES else value
