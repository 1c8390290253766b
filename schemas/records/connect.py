"""Kafka Connect's and Debezium's records: the types that they name, and the JSON envelope that has a schema."""

from base64 import b64decode
from collections import deque
from collections.abc import Callable
from datetime import time
from typing import Any

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError, too_deep
from driftline.models.inputs.values import DAY, LocalTime, Milliseconds, Unset, decimal, plain
from driftline.schemas.records.debezium import INFINITIES, with_documents
from driftline.schemas.records.times import TIMES, USUAL_TEXT, parse_time

Convert = Callable[[Any], Any]

PAYLOAD = object()  # the one key of an opened envelope. No record's own field can be mistaken for it.
DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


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
        if len(record) != 2 or "payload" not in record or not _is_schema(record.get("schema", "")):
            return with_documents(record)
        payload = self.convert(record["schema"], record["payload"])
        return {PAYLOAD: with_documents(payload) if type(payload) is dict else payload}

    def convert(self, schema: Any, value: Any) -> Any:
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


def _is_schema(schema: Any) -> bool:
    return schema is None or (type(schema) is dict and "type" in schema)


def _converter(schema: dict[str, Any], depth: int, marked: str | None = None) -> Convert | None:
    """For values of this schema that are not null. None if they need no change."""
    if depth > MAX_DEPTH:
        raise too_deep()
    name, kind = schema.get("name"), schema.get("type")
    if marked is not None and schema.get("field") == marked and "default" in schema:
        read = _converter(schema, depth) or (lambda value: value)
        return lambda value: Unset(read(value)) if value == schema["default"] else read(value)
    if name == DECIMAL:
        scale = int(schema["parameters"]["scale"])
        # With decimal.format=NUMERIC it is a number already.
        return lambda value: decimal(_bytes(value), scale) if type(value) is str else value
    if name in NAMED_TYPES:
        return NAMED_TYPES[name]
    if kind == "bytes":
        return _bytes
    if kind == "struct":
        converters = (
            (field["field"], _converter(field, depth + 1, marked)) for field in schema.get("fields", ())
        )
        changed = [(field, convert) for field, convert in converters if convert]
        return (lambda record: _with_converted(record, changed)) if changed else None
    if kind == "array" and (item := _converter(schema["items"], depth + 1)):
        return lambda items: [None if one is None else item(one) for one in items]
    if kind == "map":  # which is a list of pairs, unless its keys are text
        entry = _converter(schema["values"], depth + 1) or (lambda value: value)
        return lambda pairs: {
            str(key): None if one is None else entry(one) for key, one in dict(pairs).items()
        }
    return None


def _with_converted(record: dict[str, Any], converters: list[tuple[str, Convert]]) -> dict[str, Any]:
    changed = {name: convert(record[name]) for name, convert in converters if record.get(name) is not None}
    return record | changed
