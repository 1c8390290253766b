"""Reads a list that was printed into one cell, as Python, numpy, JSON and PostgreSQL print theirs."""

import re
from ast import literal_eval
from typing import Any

import numpy as np
import pyarrow.compute as pc

from driftline.models.numeric.arrays import Flags
from driftline.pipeline.datasets.readers.table import Cells

_QUOTED = "|".join(rf"""{mark}(?:[^{mark}\\\n]|\\['"\\nrt]|\\u[0-9a-f]{{4}})*{mark}""" for mark in "'\"")
_NUMBER = r"-?\d+\.?\d*(?:[eE][-+]?\d+)?"
_NULLS = ("None", "null", "NULL", "nan")
_BARE = r"""[^\s,:'"{}\[\]][^\s,:"{}\[\]]*"""
_IN_BRACKETS, _IN_BRACES = "|".join((_QUOTED, _NUMBER, *_NULLS)), f"{_QUOTED}|{_BARE}"
_LIST = rf"^\[\s*(?:(?:{_IN_BRACKETS})(?:[,\s]\s*(?:{_IN_BRACKETS}))*)?,?\s*\]$"
_LIST += rf"|^\{{(?:(?:{_IN_BRACES})(?:, ?(?:{_IN_BRACES}))*)?\}}$|^set\(\)$"


def holds_lists(texts: Cells) -> bool:
    """Of a column's values. A GUID is in braces too, so there some list must have several items."""
    return bool(pc.match_substring_regex(texts, r"^\[|,").true_count and _are_lists(texts).all())


def read_lists(texts: Cells) -> list[Any]:
    """A text that is no list stays as it is."""
    cells = zip(texts.to_pylist(), _are_lists(texts), strict=True)
    return [_items(text.removeprefix("set()")) if is_list else text for text, is_list in cells]


def _are_lists(texts: Cells) -> Flags:
    return np.asarray(pc.match_substring_regex(texts, _LIST).fill_null(False))


def _items(text: str) -> list[Any]:
    items = [None if item in _NULLS else item for item in re.findall(_IN_BRACES, text)]
    are_numbers = all(re.fullmatch(_NUMBER, item) for item in items if item)
    return [item and (_number(item) if are_numbers else _unquoted(item)) for item in items]


def _number(item: str) -> float:
    return int(item) if item.isdecimal() and len(item) < 20 else float(item)


def _unquoted(item: str) -> str:
    """JSON writes an emoji as two escapes, which UTF-16 joins."""
    if item[0] not in "'\"":
        return item
    text = literal_eval(item) if "\\" in item else item[1:-1]
    return str(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
