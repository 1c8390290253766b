"""The one rule each for ids, labels and codes, which are text whatever their type in a file, a record or a flag."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from driftline.models.inputs.limits import MAX_TEXT, BadRecordError, shown
from driftline.models.inputs.rows import BLANKS, MAX_CLASSES
from driftline.models.inputs.values import as_text
from driftline.models.numeric.arrays import Floats

_EXACT_FLOATS = 2**53
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)\.0+")
_BOOLEANS = {"true": ("1", "t"), "false": ("0", "f")}  # with their other spellings


def id_text(value: Any) -> str:
    """Text is never changed, because a prediction must give the id back as it came."""
    # A larger float has lost digits, so two ids could become one.
    whole = isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS
    if whole or (isinstance(value, str | int | bytes) and type(value) is not bool):
        return _within_limit(as_text(value), "id")
    raise BadRecordError("invalid", f"the id is {shown(value)}, not text or a whole number of 64 bits")


def code_text(value: str | float | bytes) -> str:
    """7, 7.0 and "7.0" are "7". True, "True" and "TRUE" are "true". Other text stays, and so does "07"."""
    if type(value) is not str:
        return as_text(value) if type(value) is not bytes else code_text(as_text(value))
    if whole := _WHOLE_FLOAT.fullmatch(value):
        return whole[1]
    return value.lower() if value.lower() in _BOOLEANS else value


def code_texts(texts: Sequence[str]) -> Sequence[str]:
    """`code_text` of each. A quick look shows that most columns need no change."""
    joined = "".join(texts).lower()
    return list(map(code_text, texts)) if any(part in joined for part in (".0", *_BOOLEANS)) else texts


def label_text(value: Any) -> str:
    """As a code, without the spaces around it."""
    if isinstance(value, str | int | bytes) or (isinstance(value, float) and math.isfinite(value)):
        return _within_limit("" if is_blank(value) else code_text(as_text(value).strip()), "label")
    remedy = ": see --missing-label" if value is None else ""
    raise BadRecordError("invalid", f"the label is {shown(value)}, not text, a number or a boolean{remedy}")


def number_text(value: Any) -> str:
    """A label under --target number."""
    try:
        if type(value) is not bool and math.isfinite(number := float(value)):
            return repr(number)
    except (OverflowError, TypeError, ValueError):
        pass
    raise BadRecordError("invalid", f"the label is {shown(value)}, not a finite number")


def number_texts(numbers: Floats) -> list[str] | None:
    """Texts of the same numbers as `number_text` gives, if all are finite."""
    if not len(numbers) or not np.isfinite(numbers).all():
        return None
    return orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode().split(",")


def is_blank(label: Any) -> bool:
    return label is None or (isinstance(label, str | bytes) and as_text(label).strip() in BLANKS)


def spelled_as(labels: Iterable[str], *classes: Iterable[str]) -> dict[str, str]:
    """Each label's class: itself, or an earlier spelling of it. The first of `classes` that has either counts.

    That takes in the spellings of true and false, and those in models that were stored without `label_text`.
    """
    known = [(set(names), _by_meaning(names)) for names in map(list, classes)]
    spelled, new = {}, dict[str, str]()
    for label in dict.fromkeys(labels):
        spelled[label] = label
        for names, by_meaning in (*known, ((), new)):
            if found := label if label in names else _first_meant(label, by_meaning):
                spelled[label] = found
                break
        else:
            new |= _by_meaning([label])
    return spelled


def is_same_class(label: str | None, other: str | None) -> bool:
    return label is not None and other is not None and bool(_first_meant(label, _by_meaning([other])))


def _by_meaning(names: list[str]) -> dict[str, str]:
    return {meaning: name for name in reversed(names) for meaning in _meanings(name)}


def _first_meant(label: str, by_meaning: dict[str, str]) -> str | None:
    return next(filter(None, map(by_meaning.get, _meanings(label))), None)


@lru_cache(maxsize=4 * MAX_CLASSES)
def _meanings(label: str) -> tuple[str, ...]:
    """1 and t are each a spelling of true, but not of one another: they may be characters to tell apart."""
    text = code_text(re.sub(r"^\+(?=[0-9])", "", label.strip()))
    return _BOOLEANS.get(text, (text,))


def usual_ids(values: list[Any]) -> list[str] | None:
    """The texts of a whole column, if it is all of one usual type and within the limits."""
    kinds = set(map(type, values))
    if kinds == {str} and all(values) and max(map(len, values)) <= MAX_TEXT:
        return values
    return list(map(str, values)) if kinds == {int} else None


def usual_labels(values: list[Any], read: Callable[[Any], str] = label_text) -> list[str] | None:
    """Likewise. Each different value is read once."""
    kinds = set(map(type, values))
    if read is number_text and kinds <= {int, float}:
        return number_texts(np.array(values, np.float64))
    if kinds not in ({str}, {int}, {bool}, {float}):
        return None
    try:
        return list(map({value: read(value) for value in set(values)}.__getitem__, values))
    except BadRecordError:
        return None


def _within_limit(text: str, what: str) -> str:
    if not text:
        raise BadRecordError("invalid", f"the {what} is empty")
    if len(text) > MAX_TEXT:
        raise BadRecordError("over_limit", f"the {what} has more than {MAX_TEXT} characters")
    return text
