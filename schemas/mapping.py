"""Where a record keeps its id, its time and its label, and how each is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from driftline.models.errors import BadInputError
from driftline.models.inputs.tables import class_name
from driftline.schemas.avro.schema import Milliseconds
from driftline.schemas.limits import MAX_TEXT, TIMES, BadMessageError

KEY = "@key"
LABEL = "label"
_ABSENT = object()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EXACT_FLOATS = 2**53


@dataclass(frozen=True, slots=True)
class FieldMapping:
    """The flags of the same names. With none of them set, messages are Driftline's own."""

    id_field: str | None = None
    label_id_field: str | None = None
    label_field: str | None = None
    label_value: str | None = None
    time_field: str | None = None
    label_time_field: str | None = None
    time_unit: str | None = None
    label_time_unit: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    features_schema: tuple[Path, ...] = ()
    labels_schema: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if self.label_value is not None and not 0 < len(self.label_value) <= MAX_TEXT:
            raise BadInputError(f"--label-value needs 1 to {MAX_TEXT} characters.")

    @property
    def foreign(self) -> bool:
        return self != FieldMapping()


class Envelope:
    """Reads the id and the event time of one topic's records."""

    def __init__(
        self,
        id_field: str | None,
        time_field: str | None,
        time_unit: str | None,
        flag_prefix: str,
        read_key: Callable[[bytes], Any],
    ) -> None:
        self.id_field = id_field or "id"
        self.time_field = time_field or "event_time"
        self.id_is_key = self.id_field.partition(".")[0] == KEY
        self._time_is_required = bool(time_field)
        self._nanoseconds = _NANOSECONDS[time_unit or "ms"]
        self._flag = flag_prefix
        self._read_key = read_key

    def id(self, record: dict[str, Any]) -> str:
        value = record.get(self.id_field)
        if type(value) is str and 0 < len(value) <= MAX_TEXT:
            return value
        return _id_text(_required(record, self.id_field, f"{self._flag}id-field"))

    def id_from_key(self, key: bytes | None) -> str:
        if not key:
            raise BadMessageError("invalid", f"the Kafka key is empty, and {self._flag}id-field names it")
        if self.id_field == KEY:
            return _id_text(key)
        record = self._read_key(key)
        fields = record if isinstance(record, dict) else {"value": record}
        return _id_text(_required(fields, self.id_field.removeprefix(f"{KEY}."), f"{self._flag}id-field"))

    def time(self, record: dict[str, Any], timestamp: int) -> int:
        value = record.get(self.time_field)
        if type(value) is int and self._nanoseconds == 1_000_000 and value in TIMES:
            return value
        if self._time_is_required:
            value = _required(record, self.time_field, f"{self._flag}time-field")
        time = timestamp if value is None else self._milliseconds(value)
        if time not in TIMES:
            detail = f"the event time is outside the years 1 to 9999: check {self._flag}time-unit"
            raise BadMessageError("invalid", detail)
        return time

    def _milliseconds(self, value: Any) -> int:
        if type(value) is Milliseconds:
            return int(value)
        try:
            if type(value) is str and not value.replace(".", "", 1).isdecimal():
                moment = datetime.fromisoformat(value)
                return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
            if type(value) is int:
                return value * self._nanoseconds // 1_000_000
            if type(value) in (float, str):
                return round(float(value) * self._nanoseconds / 1_000_000)
        except (OverflowError, ValueError):
            pass
        raise BadMessageError("invalid", f"the event time is {_shown(value)}, not ISO 8601 text or a number")


def label_of(record: dict[str, Any], field: str) -> str:
    value = record.get(field)
    if type(value) is str and 0 < len(value) <= MAX_TEXT:
        return value
    value = _required(record, field, "--label-field")
    if isinstance(value, str | int | bytes) or (isinstance(value, float) and math.isfinite(value)):
        return _within_limit(as_text(value), "label")
    raise BadMessageError("invalid", f"the label is {_shown(value)}, not text, a number or a boolean")


def as_text(value: str | float | bytes) -> str:
    """Bytes are UTF-8 text where they can be, otherwise hex. A number must be finite."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return class_name(value)


def _id_text(value: Any) -> str:
    # A larger float has lost digits, so two ids could become one.
    whole = isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS
    if whole or type(value) in (str, int, bytes):
        return _within_limit(as_text(value), "id")
    raise BadMessageError("invalid", f"the id is {_shown(value)}, not text or a whole number of 64 bits")


def _within_limit(text: str, what: str) -> str:
    if not text:
        raise BadMessageError("invalid", f"the {what} is empty")
    if len(text) > MAX_TEXT:
        raise BadMessageError("over_limit", f"the {what} has more than {MAX_TEXT} characters")
    return text


def _required(record: dict[str, Any], path: str, flag: str) -> Any:
    value = _find(record, path)
    if value is _ABSENT:
        names = ", ".join(ascii(name[:40]) for name in list(record)[:12])
        raise BadMessageError("invalid", f"there is no field {path!r} among [{names}]: check {flag}")
    return value


def _find(node: Any, path: str) -> Any:
    """The value at a dotted path. A field's own name may hold dots, and a number picks from a list."""
    if isinstance(node, list):
        node = {str(position): item for position, item in enumerate(node)}
    if not isinstance(node, dict):
        return None if node is None else _ABSENT
    if path in node:
        return node[path]
    head, dot, rest = path.partition(".")
    while dot and head not in node:
        more, dot, rest = rest.partition(".")
        head += f".{more}"
    return _find(node[head], rest) if dot else _ABSENT


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a record" if isinstance(value, dict) else "a list"
    return "null" if value is None else ascii(value)[:60]
