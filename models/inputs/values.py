"""Turns the typed values of schemas and of Python into plain numbers and text."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from driftline.models.inputs.limits import BadRecordError, shown

DAY = 86_400_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MILLISECOND = timedelta(milliseconds=1)
_MAX_DECIMAL_BYTES = 64
_MAX_SCALE = 150  # with the limit on bytes, this keeps every decimal within a float's range


class Milliseconds(int):
    """A time or a duration whose unit was given by a schema, so that no flag or guess applies to it."""


class LocalTime(Milliseconds):
    """A time that has no zone, counted as if it were in UTC."""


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


def plain(value: Any) -> Any:
    """What a topic would give for a value of a Python caller's record. Containers are copied one level deep."""
    match value:
        case np.datetime64():
            return plain(value.astype("datetime64[us]").item())
        case np.timedelta64():
            return plain(value.astype("timedelta64[us]").item())
        case np.ndarray() | np.generic():
            return value.tolist()
        case Mapping():
            return dict(value)
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=str)
        case Decimal() if value.is_finite() and value.as_tuple().exponent == 0:
            return int(value)  # whole, so that it can be an id
        case Decimal() | float():
            return float(value)
        case str() | UUID():
            return str.__str__(value) if isinstance(value, str) else str(value)
        case None | bool() | int() | bytes():
            return value
        case _ if str(value) in ("<NA>", "NaT"):  # pandas's missing values
            return None
        case datetime():
            return (Milliseconds if value.tzinfo else LocalTime)(since_epoch(value))
        case date():
            return plain(datetime.combine(value, time()))
        case time():
            return Milliseconds(since_epoch(datetime.combine(date(1970, 1, 1), value)) % DAY)
        case timedelta():
            return Milliseconds(value // timedelta(milliseconds=1))
    raise BadRecordError("invalid", f"{shown(value)} is not a number, text, a time, a record or a list")
