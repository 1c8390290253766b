"""Ids and labels, which are text whatever their type in a record."""

import math
from typing import Any

from driftline.models.records.limits import MAX_TEXT, BadRecordError, shown
from driftline.models.records.values import as_text

_EXACT_FLOATS = 2**53


def id_text(value: Any) -> str:
    # A larger float has lost digits, so two ids could become one.
    whole = isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS
    if whole or (isinstance(value, str | int | bytes) and type(value) is not bool):
        return _within_limit(as_text(value), "id")
    raise BadRecordError("invalid", f"the id is {shown(value)}, not text or a whole number of 64 bits")


def label_text(value: Any) -> str:
    if isinstance(value, str | int | bytes) or (isinstance(value, float) and math.isfinite(value)):
        return _within_limit(as_text(value), "label")
    remedy = ": see --missing-label" if value is None else ""
    raise BadRecordError("invalid", f"the label is {shown(value)}, not text, a number or a boolean{remedy}")


def usual_texts(values: list[Any], booleans: bool) -> list[str] | None:
    """The texts of a whole column, if it is all of one usual type and within the limits."""
    kinds = set(map(type, values))
    if kinds == {str} and all(values) and max(map(len, values)) <= MAX_TEXT:
        return values
    if kinds == {int}:
        return list(map(str, values))
    if kinds == {bool} and booleans:
        return list(map(("false", "true").__getitem__, values))
    return None


def _within_limit(text: str, what: str) -> str:
    if not text:
        raise BadRecordError("invalid", f"the {what} is empty")
    if len(text) > MAX_TEXT:
        raise BadRecordError("over_limit", f"the {what} has more than {MAX_TEXT} characters")
    return text
