"""Turns the typed values of schemas and of Python into plain numbers and text."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError

DAY = 86_400_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MILLISECOND = timedelta(milliseconds=1)
_MAX_DECIMAL_BYTES = 64
_MAX_SCALE = 150  # with the limit on bytes, this keeps every decimal within a float's range


class Milliseconds(int):
    """A time or a duration whose unit was given by a schema, so that no flag or guess applies to it."""


class LocalTime(Milliseconds):
    """A time that has no zone, counted as if it were in UTC."""


NUMBER_TYPES = frozenset({float, int, bool, Milliseconds, LocalTime})
SCALAR_TYPES = NUMBER_TYPES | {str, bytes, type(None)}


@dataclass(frozen=True, slots=True)
class Unset:
    """In a record, a field that has its schema's default, and so may never have been set."""

    default: Any


def since_epoch(moment: datetime) -> int:
    if moment.tzinfo is None:
        return LocalTime((moment.replace(tzinfo=UTC) - EPOCH) // _MILLISECOND)
    return (moment - EPOCH) // _MILLISECOND


def decimal(unscaled: bytes, scale: int) -> float | int:
    """From big-endian two's complement. A decimal with no fraction stays whole, so that it can be an id."""
    if len(unscaled) > _MAX_DECIMAL_BYTES or abs(scale) > _MAX_SCALE:
        detail = f"a decimal of more than {_MAX_DECIMAL_BYTES} bytes, or a scale past {_MAX_SCALE}"
        raise BadRecordError("over_limit", detail)
    digits = int.from_bytes(unscaled, signed=True)
    number: float | int = digits / 10**scale if scale > 0 else digits * 10**-scale
    return number


def as_text(value: str | float | bytes) -> str:
    """1 and 1.0 are "1", and True is "true". Bytes are UTF-8 text where they can be, otherwise hex."""
    if type(value) is str:
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def plain(value: Any, depth: int = 0) -> Any:
    """What a topic would give for a Python value, at every depth. One that no topic has stays as it is."""
    if type(value) in SCALAR_TYPES or depth > MAX_DEPTH:
        return value
    match value:
        case float() | np.floating():
            return float(value)
        case np.ndarray() | np.generic():
            kind = value.dtype.kind  # Python's times have no nanoseconds
            return plain((value.astype(f"{kind}8[us]") if kind in "Mm" else value).tolist(), depth + 1)
        case dict() | Mapping():
            return {name: plain(inner, depth + 1) for name, inner in value.items()}
        case list() | tuple():
            return [plain(item, depth + 1) for item in value]
        case set() | frozenset():  # as text, because a list of numbers is read by position
            return sorted(as_text(plain(item)) for item in value if item is not None)
        case Decimal() if value.is_finite() and value.as_tuple().exponent == 0:
            return int(value)  # whole, so that it can be an id
        case str() | UUID():
            return str.__str__(value) if isinstance(value, str) else str(value)
        case _ if str(value) in ("<NA>", "NaT"):  # pandas's missing values
            return None
        case datetime():
            return (Milliseconds if value.tzinfo else LocalTime)(since_epoch(value))
        case date():
            return plain(datetime.combine(value, time()))
        case time():
            return Milliseconds(since_epoch(datetime.combine(date(1970, 1, 1), value)) % DAY)
        case timedelta():
            return Milliseconds(value // _MILLISECOND)
    return int(value) if isinstance(value, int) else float(value) if hasattr(value, "__float__") else value
